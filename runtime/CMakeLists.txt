# Runs compiled models. It links neither LLVM nor CUDA.
add_library(rnnc_runtime STATIC
  interrupts.cpp npy.cpp npz.cpp param_names.cpp signal_hold.cpp stored_types.cpp
  backward_call.cpp binding.cpp cache.cpp files.cpp late_checks.cpp plan_interpreter.cpp plan_reader.cpp plan_writer.cpp
  program.cpp runner.cpp safetensors.cpp session.cpp tape.cpp tensor.cpp text.cpp weight_store.cpp
  cpu/cpu_program.cpp cpu/cpu_quota.cpp cpu/host_platform.cpp cpu/thread_team.cpp
  cuda/blas.cpp cuda/cuda_program.cpp cuda/driver.cpp cuda/gpu.cpp cuda/graphs.cpp cuda/integer_scan.cpp
  cuda/kernels.cpp cuda/launch_timer.cpp cuda/stream_sink.cpp cuda/streams.cpp cuda/library.cpp cuda/nvrtc.cpp)
add_library(rnnc::runtime ALIAS rnnc_runtime)
target_compile_features(rnnc_runtime PUBLIC cxx_std_20)
target_include_directories(rnnc_runtime PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(rnnc_runtime
  PUBLIC fmt::fmt
  PRIVATE $<BUILD_INTERFACE:rnnc_cuda_headers> $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> Threads::Threads
          ${CMAKE_DL_LIBS})
rnnc_precompile(rnnc_runtime)
# The static one where there is a choice, so that a machine that runs rnnc need not have it.
find_library(RNNC_MINIZIP NAMES libminizip.a minizip REQUIRED)
find_package(ZLIB REQUIRED)
target_link_libraries(rnnc_runtime PRIVATE ${RNNC_MINIZIP} ZLIB::ZLIB)
# A wheel goes to other machines, where a folder of this one could hold anything.
set_source_files_properties(cuda/library.cpp PROPERTIES COMPILE_DEFINITIONS
                            RNNC_CUDA_LIB_DIR="$<$<NOT:$<BOOL:${SKBUILD}>>:${RNNC_CUDA_LIB_DIR}>")

add_subdirectory(slices)
add_subdirectory(tasks)
