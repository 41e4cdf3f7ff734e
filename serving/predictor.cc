#include "tbe/predictor.h"

#include <fmt/format.h>

#include "base/text.h"
#include "serving/scorer.h"

namespace tbe {
namespace {

template <class T>
void fill_values(std::span<const T> values, GivenColumn& column) {
  if constexpr (std::is_same_v<T, std::string_view>) {
    column.reset(ValueType::kText);
    column.texts.assign(values.begin(), values.end());
  } else if constexpr (std::is_integral_v<T>) {
    column.reset(std::is_signed_v<T> ? ValueType::kInteger : ValueType::kUnsigned);
    column.integers.assign(values.begin(), values.end());
  } else {
    column.reset(std::is_same_v<T, float> ? ValueType::kFloat : ValueType::kDouble);
    column.reals.assign(values.begin(), values.end());
  }
  column.is_null.resize(values.size());
}

void fill_column(const Column& given, GivenColumn& column) {
  const auto refuse = [&](const char* problem) {
    throw InputError(fmt::format("column {} {}", quote(column.name), problem));
  };
  std::visit([&](auto values) { fill_values(values, column); }, given.values);
  if (!given.is_null.empty() && given.is_null.size() != column.is_null.size())
    refuse("needs an is_null for each value, or none");
  std::ranges::copy(given.is_null, column.is_null.begin());
  column.offsets.assign(given.offsets.begin(), given.offsets.end());
  column.is_list = !given.offsets.empty();
  if (column.is_list &&
      (given.offsets.front() < 0 || given.offsets.back() > std::ssize(column.is_null) ||
       !std::ranges::is_sorted(given.offsets)))
    refuse("has offsets that fall, or lie outside its values");
  column.is_constant = given.is_constant;
  if (column.is_constant && column.rows() != 1) refuse("is constant, and so must have one row");
}

const Column& find_column(const Request& request, size_t index, std::string_view name,
                          std::span<const Column> columns) {
  if (std::ranges::count(columns, name, &Column::name) == 1)
    return *std::ranges::find(columns, name, &Column::name);
  std::vector<std::string> names;
  for (const Column& column : columns) names.emplace_back(column.name);
  return columns[request.place_among(index, names)];
}

}  // namespace

struct Predictor::Impl : Scorer {
  using Scorer::Scorer;
};

Predictor::Predictor(const std::string& run) : impl_(std::make_unique<Impl>(run)) {}
Predictor::Predictor(Predictor&&) noexcept = default;
Predictor& Predictor::operator=(Predictor&&) noexcept = default;
Predictor::~Predictor() = default;

std::vector<std::string> Predictor::columns() const {
  const std::shared_ptr<ServedModel> model = impl_->model();
  return model->lease()->request.names();
}

int64_t Predictor::step() const { return impl_->model()->step(); }

std::vector<float> Predictor::score(std::span<const Column> columns) const {
  const std::shared_ptr<ServedModel> model = impl_->model();
  const ServedModel::Lease workspace = model->lease();
  Request& request = workspace->request;
  for (size_t i = 0; i < request.columns().size(); ++i) {
    GivenColumn& column = request.columns()[i];
    fill_column(find_column(request, i, column.name, columns), column);
  }
  std::vector<float> scores(request.read());
  model->score(*workspace, scores);
  return scores;
}

bool Predictor::refresh() { return impl_->refresh(); }

std::vector<std::string> Predictor::take_warnings() { return impl_->take_warnings(); }

}  // namespace tbe
