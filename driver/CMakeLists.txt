# What drives compiled programs, and needs no compiler: time slices and the tuner.
add_library(rnnc_drivers STATIC
  slices/exact.cpp slices/guess.cpp slices/slice_batch.cpp slices/sliced_program.cpp tune/forecast.cpp tune/search.cpp
  tune/simulation.cpp tune/trial.cpp tune/tuner.cpp tune/tuning.cpp)
rnnc_own_headers(rnnc_drivers)
rnnc_precompile(rnnc_drivers)
target_link_libraries(rnnc_drivers PUBLIC rnnc_runtime nlohmann_json::nlohmann_json)

# Users of this target see none of MLIR's headers or flags.
add_library(rnnc_jit STATIC
  compile.cpp compile_object.cpp equations.cpp estimate.cpp explain.cpp gpu_limits.cpp memory_guard.cpp pipeline.cpp
  short_calls.cpp signature.cpp spills.cpp structure.cpp two_forms.cpp time_slices.cpp)
add_library(rnnc::jit ALIAS rnnc_jit)
target_link_libraries(rnnc_jit PUBLIC rnnc_drivers
  PRIVATE rnnc_autodiff rnnc_cpu rnnc_cuda rnnc_frontend rnnc_interp rnnc_lower_passes rnnc_object rnnc_rnn_passes)
# See __wrap_malloc in memory_guard.cpp. InstallArchive.cmake does the same inside the installed archive.
target_link_options(rnnc_jit INTERFACE $<BUILD_INTERFACE:-Wl,--wrap=malloc>)
target_precompile_headers(rnnc_jit REUSE_FROM rnnc_pch)
