# A header that includes every rule.
file(GLOB rules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} rules/*-inl.h)
list(TRANSFORM rules REPLACE ".+" "#include \"\\0\"\n")
string(JOIN "" includes ${rules})
file(CONFIGURE OUTPUT generated/optim/each_rule-inl.h CONTENT "${includes}")

tbe_library(tbe_optim SOURCES rule_shape.cc USES tbe_config)
target_include_directories(tbe_optim PUBLIC ${CMAKE_CURRENT_BINARY_DIR}/generated)
