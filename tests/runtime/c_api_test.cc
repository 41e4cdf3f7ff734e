#include <gtest/gtest.h>

#include <array>
#include <string>
#include <thread>
#include <vector>

#include "tbe/embeddings.h"
#include "tbe/tbe.h"
#include "tests/support/scratch.h"

namespace {

using Floats = std::vector<float>;
using Ids = std::vector<int64_t>;

constexpr const char* kSettings = R"(
  tables = [{name = "t", rows = 4, dim = 1, init_range = 0, sharding = "row", placement = "cached"}]
  optimizer = {type = "adagrad", learning_rate = 1, beta1 = 0.5}
  runtime = {backend = "cpu", threads = 1, timeout_seconds = 60})";

testing::AssertionResult failed(tbe_status status, tbe_status expected, const std::string& part) {
  const std::string message = tbe_last_error();
  if (status == expected && message.find(part) != std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << status << ": " << message;
}

template <class Body>
void on_two_ranks(const Body& body) {
  std::array<tbe_communicator*, 2> communicators{};
  ASSERT_EQ(tbe_in_process_communicators(2, communicators.data()), TBE_OK);
  const auto rank = [&](int index) {
    body(communicators.at(index), index);
    tbe_communicator_free(communicators.at(index));
  };
  const std::jthread other(rank, 1);
  rank(0);
}

template <class Body>
void with_tables(const Body& body) {
  on_two_ranks([&](tbe_communicator* communicator, int rank) {
    tbe_embeddings* embeddings = nullptr;
    ASSERT_EQ(tbe_embeddings_from_toml(kSettings, communicator, &embeddings), TBE_OK);
    body(embeddings, rank);
    tbe_embeddings_free(embeddings);
  });
}

TEST(CApi, ListsReadsAndErasesTheRowsOfAKeyTable) {
  on_two_ranks([](tbe_communicator* communicator, int rank) {
    tbe_embeddings* e = nullptr;
    ASSERT_EQ(tbe_embeddings_from_toml(R"(tables = [{name = "t", dim = 1, ids = "key"}]
                                          runtime = {backend = "cpu", threads = 1})",
                                       communicator, &e),
              TBE_OK);
    const Ids own = rank == 0 ? Ids{INT64_MAX, 4} : Ids{-7, 5};
    const Floats written = {1.0F + static_cast<float>(rank), 9};
    EXPECT_EQ(tbe_write_rows(e, "t", TBE_WEIGHTS, own.data(), 2, written.data(), 2), TBE_OK);
    EXPECT_EQ(tbe_erase_rows(e, "t", &own[1], 1), TBE_OK);
    tbe_key_counts counts{};
    EXPECT_EQ(tbe_count_keys(e, "t", &counts), TBE_OK);
    EXPECT_EQ((Ids{counts.held, counts.made}), (Ids{2, 4}));
    Ids keys(2);
    Floats rows(2);
    EXPECT_TRUE(failed(tbe_keys(e, "t", keys.data(), 1 + rank), TBE_INPUT_ERROR, "needs 2"));
    EXPECT_EQ(tbe_keys(e, "t", keys.data(), 2), TBE_OK);
    EXPECT_EQ(tbe_read_table(e, "t", TBE_WEIGHTS, rows.data(), 2), TBE_OK);
    EXPECT_EQ(keys, (Ids{-7, INT64_MAX}));
    EXPECT_EQ(rows, (Floats{2, 1}));
    tbe_embeddings_free(e);
  });
}

TEST(CApi, SavesAndLoads) {
  const tbe::test::Scratch scratch;
  with_tables([&](tbe_embeddings* e, int /*rank*/) {
    const std::string folder = scratch.path("saved");
    EXPECT_NE(tbe_load(e, folder.c_str()), TBE_OK);
    EXPECT_NE(tbe_save(e, nullptr, 1), TBE_OK);
    const Floats saved = {1, 2, 3, 4};
    Floats rows(4);
    EXPECT_EQ(tbe_write_table(e, "t", TBE_WEIGHTS, saved.data(), 4), TBE_OK);
    EXPECT_EQ(tbe_save(e, folder.c_str(), 1), TBE_OK);
    EXPECT_EQ(tbe_write_table(e, "t", TBE_WEIGHTS, rows.data(), 4), TBE_OK);
    EXPECT_EQ(tbe_load(e, folder.c_str()), TBE_OK);
    EXPECT_EQ(tbe_read_table(e, "t", TBE_WEIGHTS, rows.data(), 4), TBE_OK);
    EXPECT_EQ(rows, saved);
  });
}

TEST(CApi, GivesEachFeatureItsOwnBagsAndPooling) {
  on_two_ranks([](tbe_communicator* communicator, int /*rank*/) {
    tbe_embeddings* e = nullptr;
    ASSERT_EQ(tbe_embeddings_from_toml(R"(
      tables = [{name = "a", rows = 2, dim = 2, sharding = "column"},
                {name = "b", rows = 2, dim = 1, sharding = "replicated", pooling = "none"}]
      runtime = {backend = "cpu", threads = 1})",
                                       communicator, &e),
              TBE_OK);
    EXPECT_EQ(tbe_write_table(e, "a", TBE_WEIGHTS, Floats{1, 2, 3, 4}.data(), 4), TBE_OK);
    EXPECT_EQ(tbe_write_table(e, "b", TBE_WEIGHTS, Floats{5, 6}.data(), 2), TBE_OK);
    const Ids ids = {0, 1, 1, 0, 1};
    const Ids offsets = {0, 2, 3, 5};
    const Ids sizes = {1, 2};
    const tbe_batch batch{ids.data(), 5,       offsets.data(), 4,
                          TBE_INT64,  nullptr, nullptr,        sizes.data()};
    tbe_ticket* ticket = nullptr;
    ASSERT_EQ(tbe_prepare(e, &batch, &ticket), TBE_OK);
    Ids rows(2);
    EXPECT_TRUE(failed(tbe_feature_rows(ticket, rows.data(), 1), TBE_INPUT_ERROR, "needs 2"));
    EXPECT_EQ(tbe_feature_rows(ticket, rows.data(), 2), TBE_OK);
    EXPECT_EQ(rows, (Ids{1, 3}));
    Floats output(tbe_output_size(ticket));
    EXPECT_EQ(tbe_forward(e, ticket, output.data(), output.size(), TBE_FLOAT32), TBE_OK);
    EXPECT_EQ(output, (Floats{4, 6, 6, 5, 6}));
    tbe_ticket_free(ticket);
    tbe_embeddings_free(e);
  });
}

TEST(CApi, TakesAStepInHalves) {
  with_tables([](tbe_embeddings* e, int rank) {
    const Ids ids = {1 - rank};
    const Ids offsets = {0, 1};
    const tbe_batch batch{ids.data(), 1, offsets.data(), 2, TBE_INT64, nullptr, nullptr, nullptr};
    Floats rows = {5, 6, 7, 8};
    EXPECT_EQ(tbe_write_table(e, "t", TBE_WEIGHTS, rows.data(), 4), TBE_OK);
    std::array<tbe_ticket*, 3> tickets{};
    float output = 0;
    EXPECT_EQ(tbe_start_prepare(e, &batch), TBE_OK);
    EXPECT_EQ(tbe_wait(e, tickets.data()), TBE_OK);
    EXPECT_EQ(tbe_start_forward(e, tickets[0], &output, 1, TBE_FLOAT32), TBE_OK);
    EXPECT_EQ(tbe_wait(e, &tickets[1]), TBE_OK);
    EXPECT_EQ(output, 6 - rank);
    tbe_gradients gradients{&output, 1, TBE_FLOAT32, rank, &output, 0};
    EXPECT_TRUE(failed(tbe_start_backward(e, tickets[1], &gradients), TBE_INPUT_ERROR,
                       "needs tbe_backward"));
    gradients.wants_weights = 0;
    EXPECT_EQ(tbe_start_backward(e, tickets[1], &gradients), TBE_OK);
    EXPECT_EQ(tbe_wait(e, &tickets[2]), TBE_OK);
    EXPECT_EQ(tickets[2], nullptr);
    EXPECT_EQ(tbe_read_table(e, "t", TBE_WEIGHTS, rows.data(), 4), TBE_OK);
    EXPECT_EQ(rows, (Floats{4, 5, 7, 8}));
    for (tbe_ticket* ticket : tickets) tbe_ticket_free(ticket);
  });
}

TEST(CApi, ReadsMetrics) {
  with_tables([](tbe_embeddings* e, int rank) {
    const Ids ids = {0, 2, 1};
    const Ids offsets = {0, 3};
    const tbe_batch batch{ids.data(), 3, offsets.data(), 2, TBE_INT64, nullptr, nullptr, nullptr};
    float output = 0;
    EXPECT_EQ(tbe_lookup(e, &batch, &output, 1, TBE_FLOAT32), TBE_OK);
    double sum = 0;
    EXPECT_EQ(tbe_metric(e, "tbe_table_lookups_total", "table", "t", &sum), TBE_OK);
    EXPECT_EQ(sum, rank == 0 ? 4 : 2);
    EXPECT_EQ(tbe_metric(e, "tbe_build_info", nullptr, nullptr, &sum), TBE_OK);
    EXPECT_EQ(sum, 1);
    EXPECT_TRUE(failed(tbe_metric(e, "tbe_table_bytes", "table", "u", &sum), TBE_INPUT_ERROR,
                       R"(no metric "tbe_table_bytes" with table="u")"));
    const char* text = nullptr;
    ASSERT_EQ(tbe_metrics_text(e, &text), TBE_OK);
    EXPECT_NE(std::string(text).find("# TYPE tbe_steps_total counter\n"), std::string::npos);
  });
}

TEST(CApi, TrainsReadsAndWrites) {
  with_tables([](tbe_embeddings* e, int rank) {
    EXPECT_EQ(
        (Ids{tbe_rank(e), tbe_world_size(e), tbe_gpu(e), tbe_feature_count(e), tbe_output_dim(e)}),
        (Ids{rank, 2, -1, 1, 1}));
    EXPECT_STREQ(tbe_warning(e, 0),
                 "optimizer.beta1 has no effect: this optimizer does not use it");
    EXPECT_EQ(tbe_write_table(e, "t", TBE_WEIGHTS, Floats{1, 2, 3, 4}.data(), 4), TBE_OK);
    EXPECT_EQ(tbe_write_rows(e, "t", TBE_STATE, Ids{3}.data(), 1, Floats{7}.data(), 1), TBE_OK);
    EXPECT_EQ(tbe_set_hyperparameter(e, "t", "learning_rate", 2), TBE_OK);
    EXPECT_EQ(tbe_set_steps(e, 10), TBE_OK);

    const std::array<int32_t, 4> ids = {0, 1, 0, 2};
    const Floats weights = {1, 0.5};
    const tbe_batch batch{ids.data(),     2,       ids.data() + 2, 2, TBE_INT32,
                          weights.data(), nullptr, nullptr};
    tbe_ticket* ticket = nullptr;
    uint16_t half = 0;
    Floats of_weights(2);
    const float gradient = 3;
    EXPECT_EQ(tbe_prepare(e, &batch, &ticket), TBE_OK);
    EXPECT_EQ(tbe_forward(e, ticket, &half, 1, TBE_BF16), TBE_OK);
    EXPECT_EQ(half, 0x4000);
    const tbe_gradients gradients{&gradient, 1, TBE_FLOAT32, 1, of_weights.data(), 0};
    EXPECT_EQ(tbe_backward(e, ticket, &gradients), TBE_OK);
    EXPECT_EQ(of_weights, (Floats{3, 6}));
    EXPECT_TRUE(failed(tbe_backward(e, ticket, &gradients), TBE_INPUT_ERROR, "spent"));
    tbe_ticket_free(ticket);

    EXPECT_EQ(tbe_flush(e), TBE_OK);
    EXPECT_EQ(tbe_reset_cache(e), TBE_OK);
    Floats values(4);
    EXPECT_EQ(tbe_read_table(e, "t", TBE_STATE, values.data(), 4), TBE_OK);
    EXPECT_EQ(values, (Floats{36, 9, 0, 7}));
    EXPECT_EQ(tbe_read_rows(e, "t", TBE_WEIGHTS, Ids{3, 2, 1, 0}.data(), 4, values.data(), 4),
              TBE_OK);
    EXPECT_NEAR(values[3], -1, 1e-6);
    EXPECT_EQ(tbe_lookup(e, &batch, values.data(), 1, TBE_FLOAT32), TBE_OK);
    EXPECT_NEAR(values[0], -1, 1e-6);
    tbe_counts counts{};
    tbe_table_facts facts{};
    EXPECT_EQ(tbe_get_counts(e, &counts), TBE_OK);
    EXPECT_EQ(tbe_describe_table(e, "t", &facts), TBE_OK);
    EXPECT_EQ((Ids{counts.steps, facts.rows, facts.state_width, facts.cache_misses}),
              (Ids{11, 4, 1, 2}));
  });
}

TEST(CApi, OneRanksBadArgumentFailsBothAndTheyGoOn) {
  with_tables([](tbe_embeddings* e, int rank) {
    const Ids ids = {0, 1};
    Floats values(4);
    const tbe_batch batch{
        rank == 1 ? nullptr : ids.data(), 1, ids.data(), 2, TBE_INT64, nullptr, nullptr, nullptr};
    EXPECT_TRUE(failed(tbe_lookup(e, &batch, values.data(), 1, TBE_FLOAT32), TBE_INPUT_ERROR,
                       "indices is NULL (on rank 1)"));
    EXPECT_EQ(tbe_last_error_on_every_rank(), 1);
    EXPECT_TRUE(failed(tbe_read_table(e, "t", TBE_WEIGHTS, values.data(), 4 - rank),
                       TBE_INPUT_ERROR, "has 3 values"));
    EXPECT_TRUE(failed(tbe_set_hyperparameter(e, nullptr, rank == 0 ? "eps" : "esp", 1),
                       TBE_INPUT_ERROR, "esp"));
    EXPECT_EQ(tbe_read_table(e, "t", TBE_WEIGHTS, values.data(), 4), TBE_OK);
    if (rank == 1) tbe_abort(e, "its disk broke");
    EXPECT_TRUE(failed(tbe_flush(e), TBE_COMMUNICATION_ERROR, "its disk broke"));
  });
}

TEST(CApi, SettingsThatOneRankCannotReadFailBoth) {
  on_two_ranks([](tbe_communicator* communicator, int rank) {
    tbe_embeddings* embeddings = nullptr;
    const tbe_status status =
        rank == 0 ? tbe_embeddings_from_toml(kSettings, communicator, &embeddings)
                  : tbe_embeddings_from_file("/no/job.toml", communicator, &embeddings);
    EXPECT_TRUE(failed(status, TBE_CONFIG_ERROR, "/no/job.toml"));
    EXPECT_EQ(embeddings, nullptr);
  });
}

TEST(CApi, NullHandlesAndNoMpiAreErrors) {
  tbe_communicator* communicator = nullptr;
  EXPECT_TRUE(failed(tbe_flush(nullptr), TBE_INPUT_ERROR, "NULL"));
  EXPECT_TRUE(failed(tbe_mpi_communicator(0, 1, &communicator), TBE_CONFIG_ERROR, "MPI"));
  EXPECT_EQ(tbe_rank(nullptr), -1);
  std::jthread([] { EXPECT_STREQ(tbe_last_error(), ""); });
}

TEST(CApi, TheFunctionsUpdateTheCallersArrays) {
  const char* optimizer =
      "learning_rate = 1\nweight_decay = 0.5\nweight_decay_mode = 'decouple_global'";
  Floats weights = {8, 8};
  std::array<double, 3> stamps{};
  const tbe_parameters parameters{weights.data(), 2, 1, nullptr, stamps.data(), &stamps[2]};
  tbe_workspace* workspace = nullptr;
  ASSERT_EQ(tbe_workspace_create("backend = 'cpu'", &workspace), TBE_OK);
  EXPECT_EQ(tbe_update_dense(optimizer, 1, &parameters, Floats{0, 2}.data(), nullptr), TBE_OK);
  EXPECT_EQ(
      tbe_update_sparse(optimizer, 2, &parameters, Ids{0}.data(), 1, Floats{3}.data(), workspace),
      TBE_OK);
  Floats values(2);
  EXPECT_EQ(
      tbe_read_parameters(optimizer, &parameters, Ids{0, 1}.data(), 2, values.data(), workspace),
      TBE_OK);
  EXPECT_EQ(values, (Floats{-1, 1}));
  EXPECT_TRUE(
      failed(tbe_workspace_set_stream(workspace, &values), TBE_INPUT_ERROR, "cuda backend"));
  tbe_workspace_free(workspace);
  int64_t width = 0;
  EXPECT_EQ(tbe_state_width("type = 'adam'", 3, &width), TBE_OK);
  EXPECT_EQ(width, 6);
  EXPECT_TRUE(failed(tbe_state_width("typ = 'adam'", 3, &width), TBE_CONFIG_ERROR, "did you mean"));
}

TEST(SharedLibrary, ThrowsErrorsThatItsUserCanCatch) {
  EXPECT_THROW(tbe::Embeddings::from_toml("seed = 1"), tbe::ConfigError);
  EXPECT_THROW(tbe::transport_communicator({}), tbe::ConfigError);
}

}  // namespace
