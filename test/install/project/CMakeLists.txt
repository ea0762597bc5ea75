# A user's project, built against an installed rnnc.
cmake_minimum_required(VERSION 3.20)
project(user C CXX)
find_package(rnnc 0.1 REQUIRED)

rnnc_add_model(model ${INPUTS}/cell.rnn CUDA SIZES H=16)
add_executable(with_runtime run.cpp)
target_link_libraries(with_runtime PRIVATE rnnc::runtime)

add_executable(with_jit run.cpp)
target_compile_definitions(with_jit PRIVATE WITH_JIT)
target_link_libraries(with_jit PRIVATE rnnc::jit)

rnnc_add_model(cell ${INPUTS}/cell.rnn OBJECT SIZES H=16 WEIGHTS ${INPUTS}/weights.npz)
add_executable(with_object run.c)
target_link_libraries(with_object PRIVATE cell)
