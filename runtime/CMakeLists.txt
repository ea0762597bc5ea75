# Loads a plan or takes compiled code, and runs it. It links neither LLVM nor CUDA.
add_library(rnnc_runtime STATIC
  core/backward_call.cpp core/binding.cpp core/late_checks.cpp core/load_plan.cpp
  core/plan_interpreter.cpp core/program.cpp core/runner.cpp core/session.cpp core/tape.cpp core/weight_store.cpp
  cpu/cpu_program.cpp cpu/cpu_quota.cpp cpu/host_platform.cpp cpu/tasks/batch_tiles.cpp cpu/tasks/board.cpp
  cpu/tasks/costs.cpp cpu/tasks/division.cpp cpu/tasks/scheduler.cpp cpu/tasks/totals.cpp
  cpu/thread_team.cpp cuda/blas.cpp cuda/cuda_program.cpp cuda/driver.cpp cuda/gpu.cpp cuda/graphs.cpp
  cuda/integer_scan.cpp cuda/kernels.cpp cuda/launch_timer.cpp cuda/library.cpp cuda/nvrtc.cpp cuda/stream_sink.cpp
  cuda/streams.cpp)
add_library(rnnc::runtime ALIAS rnnc_runtime)
rnnc_own_headers(rnnc_runtime)
rnnc_precompile(rnnc_runtime)
target_link_libraries(rnnc_runtime PUBLIC rnnc_support PRIVATE rnnc_cuda_headers Threads::Threads ${CMAKE_DL_LIBS})
# A wheel goes to other machines, where a folder of this one could hold anything.
set_source_files_properties(cuda/library.cpp PROPERTIES COMPILE_DEFINITIONS
                            RNNC_CUDA_LIB_DIR="$<$<NOT:$<BOOL:${SKBUILD}>>:${RNNC_CUDA_LIB_DIR}>")
