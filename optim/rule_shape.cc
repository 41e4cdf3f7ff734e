#include "optim/rule_shape.h"

#include "config/validate.h"
#include "optim/scalar_rules.h"
#include "tbe/functional.h"

namespace tbe {

RuleShape rule_shape(OptimizerType type) {
  check_has_rule(type);
  return scalar::with_rule(type, []<class Rule>(Rule) {
    return RuleShape{Rule::kElementStates, Rule::kRowStates, Rule::kSums};
  });
}

RuleShape rule_shape(const Config& config, const TableConfig& table) {
  return rule_shape(table.optimizer_type.value_or(config.optimizer.type));
}

int64_t state_width(OptimizerType type, int64_t dim) { return rule_shape(type).state_width(dim); }

}  // namespace tbe
