# cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build && mpirun -n 4 build/trainer
cmake_minimum_required(VERSION 3.22)
project(trainer CXX)

if(NOT TARGET tbe::tbe)
  find_package(tbe 0.1 REQUIRED)
endif()
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED)

add_executable(trainer trainer.cc)
target_link_libraries(trainer PRIVATE tbe::tbe MPI::MPI_CXX)
