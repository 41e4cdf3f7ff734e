#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>

#include "config/write.h"
#include "python/native/columns.h"
#include "serving/scorer.h"

namespace tbe::python {
namespace {

template <class T>
nb::ndarray<nb::numpy, T> owning_array(std::vector<T> values, std::optional<size_t> columns = {}) {
  auto owned = std::make_unique<std::vector<T>>(std::move(values));
  owned->reserve(1);  // an array needs an address
  const std::array shape = {owned->size() / std::max<size_t>(1, columns.value_or(1)),
                            columns.value_or(1)};
  T* data = owned->data();
  const nb::capsule owner(owned.release(),
                          [](void* held) noexcept { delete static_cast<std::vector<T>*>(held); });
  return {data, columns ? size_t{2} : size_t{1}, shape.data(), owner};
}

nb::ndarray<nb::numpy, float> score_columns(const Scorer& scorer, nb::handle columns) {
  const std::shared_ptr<ServedModel> model = scorer.model();
  const ServedModel::Lease workspace = model->lease();
  std::vector<float> scores(read_columns(columns, workspace->request));
  {
    const WithoutGil release;
    model->score(*workspace, scores);
  }
  return owning_array(std::move(scores));
}

// The raw numbers, if the model has any, and then each feature's ids in rows that end in -1.
nb::list encode_columns(const Job& job, nb::handle columns) {
  Request request(job);
  const int64_t samples = read_columns(columns, request);
  nb::list arrays;
  if (const size_t width = job.data.dense.size(); width > 0) {
    std::vector<double> numbers(samples * width);
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = request.numbers(i % width)[i / width];
    arrays.append(owning_array(std::move(numbers), width));
  }
  for (const IdBags& bags : request.take_features().bags) {
    int64_t width = 1;
    for (int64_t b = 0; b < samples; ++b) width = std::max(width, bags.ends[b] - bags.begin_of(b));
    std::vector<int64_t> ids(samples * width, -1);
    for (int64_t b = 0; b < samples; ++b)
      std::copy(bags.ids.begin() + bags.begin_of(b), bags.ids.begin() + bags.ends[b],
                ids.begin() + b * width);
    arrays.append(owning_array(std::move(ids), width));
  }
  return arrays;
}

void add_served_job(nb::module_& module) {
  nb::class_<ScalingConfig>(module, "Scaling")
      .def_ro("log", &ScalingConfig::log)
      .def_ro("center", &ScalingConfig::center)
      .def_ro("scale", &ScalingConfig::scale)
      .def_ro("limit", &ScalingConfig::limit)
      .def_ro("missing_flag", &ScalingConfig::missing_flag);
  nb::class_<TableConfig>(module, "TableSettings")
      .def_ro("name", &TableConfig::name)
      .def_ro("rows", &TableConfig::rows)
      .def_ro("dim", &TableConfig::dim)
      .def_ro("features", &TableConfig::features)
      .def_prop_ro("has_keys", &TableConfig::has_keys)
      .def_prop_ro("takes_mean",
                   [](const TableConfig& table) { return table.pooling == Pooling::kMean; });
  nb::class_<Job>(module, "Job")
      .def("__init__",
           [](Job* place, const std::string& text) {
             new (place) Job(for_serving(parse_job(text, {}).job));
           })
      .def_prop_ro("text", [](const Job& job) { return to_toml(job); })
      .def_prop_ro("columns", [](const Job& job) { return Request(job).names(); })
      .def_prop_ro("tables", [](const Job& job) { return job.embeddings.tables; })
      .def_prop_ro("dense", [](const Job& job) { return job.data.dense; })
      .def("scaling_of",
           [](const Job& job, const std::string& column) {
             const ScalingConfig* own = job.scaling_of(column);
             return own != nullptr ? *own : ScalingConfig();
           })
      .def("encode", &encode_columns, nb::arg("columns").none());
}

// Its caller keeps the model from advancing meanwhile.
void add_served_model(nb::module_& module) {
  nb::class_<Layer>(module, "Layer")
      .def_ro("inputs", &Layer::inputs)
      .def_ro("outputs", &Layer::outputs)
      .def_ro("relu", &Layer::relu)
      .def_ro("has_biases", &Layer::has_biases)
      .def_ro("weights", &Layer::weights);
  nb::class_<ServedModel>(module, "ServedModel")
      .def_prop_ro("job", &ServedModel::job)
      .def_prop_ro("step", &ServedModel::step)
      .def("parameters", [](const ServedModel& model) { return owning_array(model.parameters()); })
      .def("layers", [](const ServedModel& model) { return Architecture(model.job()).layers(); })
      .def("keys", [](const ServedModel& model,
                      size_t table) { return owning_array(model.table(table).keys()); })
      .def("rows", [](const ServedModel& model, size_t table,
                      const nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig>& ids) {
        const TableConfig& config = model.job().embeddings.tables.at(table);
        std::vector<float> rows(ids.size() * config.dim);
        for (size_t i = 0; i < ids.size(); ++i) {
          if (config.has_row(ids(i))) model.table(table).add_row(ids(i), &rows[i * config.dim]);
        }
        return owning_array(std::move(rows), config.dim);
      });
}

}  // namespace

void add_predictor(nb::module_& module) {
  add_served_job(module);
  add_served_model(module);
  nb::class_<Times>(module, "Times")
      .def("__init__", [](Times* place,
                          const nb::ndarray<const int64_t, nb::ndim<1>, nb::c_contig>& ticks,
                          int64_t ticks_per_second, bool has_time_zone) {
        new (place)
            Times{{ticks.data(), ticks.data() + ticks.size()}, ticks_per_second, has_time_zone};
      });
  nb::class_<Scorer>(module, "Scorer")
      .def(nb::init<const std::filesystem::path&>(), nb::call_guard<WithoutGil>())
      .def("score", &score_columns, nb::arg("columns").none())
      .def("refresh", &Scorer::refresh, nb::call_guard<WithoutGil>())
      .def("take_warnings", &Scorer::take_warnings, nb::call_guard<WithoutGil>())
      .def("model", &Scorer::model);
}

}  // namespace tbe::python
