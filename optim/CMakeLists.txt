add_library(tbe_optim INTERFACE)
target_link_libraries(tbe_optim INTERFACE tbe_config)
