add_executable(tbe tbe_main.cc)
target_link_libraries(tbe PRIVATE tbe_launcher CLI11::CLI11)

# The tests link it with their emulator too.
add_library(tbe_worker_main OBJECT bench_arguments.cc worker_command.cc worker_main.cc)
target_link_libraries(tbe_worker_main PUBLIC tbe_diagnostics PRIVATE CLI11::CLI11)

add_executable(tbe-worker one_blas_thread.cc)
target_link_libraries(tbe-worker PRIVATE tbe_worker_main)
