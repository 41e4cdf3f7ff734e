// The dense models against a forward pass in float64 that is written from its definition.

#include "dense/dlrm.h"

#include <cmath>
#include <numeric>

#include "base/random.h"
#include "tests/support/checks.h"
#include "tests/support/ranks.h"
#include "tests/support/targets.h"

namespace tbe::test {
namespace {

TBE_SUITE_ON_TARGETS(DenseModel);

using Vector = std::vector<double>;

constexpr int64_t kSamples = 5;
constexpr std::array<int64_t, 6> kDims = {3, 19, 19, 1, 3, 19};
constexpr int64_t kPooledDim = 64;

constexpr int64_t kCrossLayers = 2;
constexpr int64_t kCrossRank = 5;

Job make_job(const RuntimeConfig& runtime, bool dense_columns, ModelType type = ModelType::kDlrm) {
  Job job{.embeddings = {.runtime = runtime},
          .model = {.type = type,
                    .bottom = {6},
                    .top = {7, 4},
                    .cross_layers = kCrossLayers,
                    .cross_rank = kCrossRank}};
  for (size_t t = 0; t < kDims.size(); ++t)
    job.embeddings.tables.push_back({.name = std::to_string(t), .rows = 1, .dim = kDims[t]});
  if (dense_columns) job.data.dense = {"x", "y"};
  return job;
}

struct ModelValues {
  ModelType type = ModelType::kDlrm;
  Vector parameters;
  Vector pooled;
  Vector dense;
  Vector labels = {1, 0, 0, 1, 1};
  Vector weights = {1, 0.5, 2, 0, 1};
};

Vector random_vector(uint64_t key, int64_t count) {
  Vector values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = random_weight(key, i, 1);
  return values;
}

// Each layer takes its weights and then its biases from `next`.
Vector mlp(Vector x, const std::vector<int64_t>& widths, bool last_relu, const double*& next) {
  for (const int64_t& width : widths) {
    Vector y(next + width * x.size(), next + width * (x.size() + 1));
    for (double& value : y) {
      value = std::inner_product(x.begin(), x.end(), std::exchange(next, next + x.size()), value);
      if (last_relu || &width != &widths.back()) value = std::max(value, 0.0);
    }
    next += width;
    x = y;
  }
  return x;
}

Vector crossed(const Vector& first, const double*& next) {
  Vector x = first;
  for (int64_t layer = 0; layer < kCrossLayers; ++layer) {
    Vector low(kCrossRank);
    for (double& value : low)
      value = std::inner_product(x.begin(), x.end(), std::exchange(next, next + x.size()), 0.0);
    const Vector high = mlp(low, {std::ssize(x)}, false, next);
    for (size_t i = 0; i < x.size(); ++i) x[i] += first[i] * high[i];
  }
  return x;
}

double logit_of(const ModelValues& in, int64_t b) {
  const double* next = in.parameters.data();
  std::vector<Vector> vectors;
  if (!in.dense.empty())
    vectors.push_back(mlp({in.dense[2 * b], in.dense[2 * b + 1]}, {6, 19}, true, next));
  const double* pooled = &in.pooled[b * kPooledDim];
  for (const int64_t dim : kDims) {
    vectors.emplace_back(pooled, pooled + dim);
    pooled += dim;
  }
  Vector joined;
  for (const Vector& vector : vectors) joined.insert(joined.end(), vector.begin(), vector.end());
  if (in.type == ModelType::kDcnV2) {
    joined = crossed(joined, next);
    return mlp(joined, {7, 4, 1}, false, next)[0];
  }
  for (const size_t dim : {3, 19}) {
    for (size_t i = 0; i < vectors.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        if (vectors[i].size() != dim || vectors[j].size() != dim) continue;
        joined.push_back(
            std::inner_product(vectors[i].begin(), vectors[i].end(), vectors[j].begin(), 0.0));
      }
    }
  }
  return mlp(joined, {7, 4, 1}, false, next)[0];
}

double mean_loss(const ModelValues& in) {
  double sum = 0;
  for (int64_t b = 0; b < kSamples; ++b) {
    const double p = 1 / (1 + std::exp(-logit_of(in, b)));
    sum -= in.weights[b] * std::log(in.labels[b] == 1 ? p : 1 - p);
  }
  return sum / kSamples;
}

Vector finite_differences(ModelValues in, Vector ModelValues::* array) {
  Vector slopes;
  for (double& value : in.*array) {
    const double middle = std::exchange(value, value + 1e-6);
    const double above = mean_loss(in);
    value = middle - 1e-6;
    slopes.push_back((above - mean_loss(in)) / 2e-6);
    value = middle;
  }
  return slopes;
}

// A model that has run forward and backward on samples [begin, end).
struct Backward {
  Context context;
  Dlrm dlrm;
  ModelValues inputs;
  std::vector<float> logits;

  Backward(const Job& job, const Comm& comm, int64_t begin = 0, int64_t end = kSamples)
      : context(job.embeddings, comm), dlrm(context, job, kSamples) {
    const std::vector<float> initial = parameters();
    inputs = {job.model.type,
              {initial.begin(), initial.end()},
              random_vector(1, kSamples * kPooledDim),
              random_vector(2, kSamples * std::ssize(job.data.dense))};
    const auto own = [&](const Vector& all) {
      const int64_t width = std::ssize(all) / kSamples;
      return Buffer(context.device(),
                    std::vector<float>(all.begin() + begin * width, all.begin() + end * width));
    };
    const std::array buffers = {own(inputs.pooled), own(inputs.dense), own(inputs.labels),
                                own(inputs.weights)};
    context.device().copy(dlrm.pooled().values, buffers[0].data(),
                          buffers[0].size() * sizeof(float), Stream::kCompute);
    dlrm.forward_bottom(end - begin, buffers[1].data());
    logits = context.device().download(dlrm.forward_top(), end - begin);
    dlrm.backward_top({buffers[2].data(), buffers[3].data(), kSamples});
    dlrm.backward_bottom();
  }

  std::vector<float> parameters() {
    return context.device().download(dlrm.parameters().values, dlrm.architecture().parameters);
  }
};

TEST_P(DenseModel, LogitsLossAndGradientsAgreeWithFiniteDifferences) {
  for (const int variant : {0, 1, 2, 3}) {
    const ModelType type = variant < 2 ? ModelType::kDlrm : ModelType::kDcnV2;
    Backward pass(make_job(runtime(), variant % 2 == 0, type), alone());
    Vector logits(kSamples);
    for (int64_t b = 0; b < kSamples; ++b) logits[b] = logit_of(pass.inputs, b);
    EXPECT_TRUE(close(pass.logits, logits));
    EXPECT_NEAR(pass.dlrm.take_loss() / kSamples, mean_loss(pass.inputs), 1e-6);
    EXPECT_EQ(pass.dlrm.take_loss(), 0);

    for (const auto& [tensor, array] : {std::pair(pass.dlrm.parameters(), &ModelValues::parameters),
                                        std::pair(pass.dlrm.pooled(), &ModelValues::pooled)}) {
      const Vector slopes = finite_differences(pass.inputs, array);
      // Dead units would make the comparison one of zeros.
      EXPECT_GT(std::ranges::count_if(slopes, [](double slope) { return std::abs(slope) > 1e-5; }),
                slopes.size() / 3);
      EXPECT_TRUE(
          close(pass.context.device().download(tensor.gradient, slopes.size()), slopes, 1e-7));
    }
  }
}

// TF32 keeps 10 bits of a fraction and bf16 keeps 7.
TEST_P(DenseModel, RoundedProductsAreAsCloseAsTheirBitsAllow) {
  for (const auto& [precision, unit] :
       {std::pair(ProductPrecision::kTf32, 0x1p-11), {ProductPrecision::kBf16, 0x1p-8}}) {
    Job job = make_job(runtime(), true, ModelType::kDcnV2);
    job.model.precision = precision;
    Backward pass(job, alone());
    const Vector slopes = finite_differences(pass.inputs, &ModelValues::parameters);
    const std::vector<float> gradient =
        pass.context.device().download(pass.dlrm.parameters().gradient, slopes.size());
    double error = 0;
    for (size_t i = 0; i < slopes.size(); ++i) error += std::pow(gradient[i] - slopes[i], 2);
    error =
        std::sqrt(error / std::inner_product(slopes.begin(), slopes.end(), slopes.begin(), 0.0));
    EXPECT_LT(error, 4 * unit);
    // cuBLAS may take products as small as these in float32, though TF32 is allowed.
    if (precision == ProductPrecision::kBf16) {
      EXPECT_GT(error, unit / 16);
    }
  }
}

TEST_P(DenseModel, AWeightThatIsNotANumberReachesTheLogitsThroughTheRelus) {
  Backward pass(make_job(runtime(), false), alone());
  const float bad = NAN;
  pass.context.device().upload(pass.dlrm.parameters().values, &bad, sizeof(bad));
  for (const float logit : pass.context.device().download(pass.dlrm.forward_top(), kSamples))
    EXPECT_TRUE(std::isnan(logit));
}

// The top MLP and each cross layer make a bucket.
TEST_P(DenseModel, GradientsThatLeaveInBucketsAddUpAsAWhole) {
  on_ranks(2, [](const Comm& comm) {
    Job job = make_job(runtime(), true, ModelType::kDcnV2);
    job.model.top = {13'000};
    job.model.cross_rank = 6'400;
    job.dense_optimizer.type = OptimizerType::kSgd;
    Context context(job.embeddings, comm);
    Dlrm dlrm(context, job, 1);
    const Buffer ones(context.device(),
                      std::vector<float>(kPooledDim, 0.1F + static_cast<float>(comm->rank())));
    context.device().copy(dlrm.pooled().values, ones.data(), kPooledDim * sizeof(float),
                          Stream::kCompute);
    const auto gradient = [&](std::optional<ExchangeMode> early) {
      dlrm.forward_bottom(1, ones.data());
      dlrm.forward_top();
      dlrm.backward_top({.labels = ones.data(), .global_samples = 2, .exchange_mode = early});
      dlrm.backward_bottom();
      dlrm.send_gradients(ExchangeMode::kOverlapped);
      context.exchange().finish();
      return context.device().download(dlrm.parameters().gradient, dlrm.architecture().parameters);
    };
    EXPECT_TRUE(gradient(std::nullopt) == gradient(ExchangeMode::kOverlapped));
  });
}

TEST_P(DenseModel, UnevenAndEmptyRanksTakeTheStepOfTheGlobalMeanLoss) {
  on_ranks(3, [](const Comm& comm) {
    for (const OptimizerType type :
         {OptimizerType::kSgd, OptimizerType::kAdagrad, OptimizerType::kAdam}) {
      Job job = make_job(runtime(), true);
      job.dense_optimizer = {.type = type, .learning_rate = 0.5, .eps = 0.1, .weight_decay = 0.2};
      const std::array<int64_t, 4> bounds = {0, 1, 1, kSamples};
      Backward pass(job, comm, bounds[comm->rank()], bounds[comm->rank() + 1]);
      pass.dlrm.send_gradients(ExchangeMode::kOverlapped);
      pass.dlrm.update();

      // In their first step, Adagrad and Adam both divide by the gradient's size.
      Vector expected = finite_differences(pass.inputs, &ModelValues::parameters);
      for (size_t i = 0; i < expected.size(); ++i) {
        const double divisor = type == OptimizerType::kSgd ? 1 : std::abs(expected[i]) + 0.1;
        expected[i] = 0.9 * pass.inputs.parameters[i] - 0.5 * expected[i] / divisor;
      }
      EXPECT_TRUE(close(pass.parameters(), expected));
    }
  });
}

}  // namespace
}  // namespace tbe::test
