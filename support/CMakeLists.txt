# What every layer may use: text, files, the cache, tensors and their formats, and the ABI of generated code.
add_library(rnnc_support STATIC
  cache.cpp files.cpp interrupts.cpp param_names.cpp signal_hold.cpp text.cpp trace.cpp abi/plan_file.cpp
  abi/specs.cpp tensors/npy.cpp tensors/npz.cpp tensors/safetensors.cpp tensors/stored_types.cpp
  tensors/tensor.cpp)
rnnc_own_headers(rnnc_support)
rnnc_precompile(rnnc_support)
target_compile_features(rnnc_support PUBLIC cxx_std_20)
target_include_directories(rnnc_support PUBLIC ${PROJECT_SOURCE_DIR}/include)
# The static one where there is a choice, so that a machine that runs rnnc need not have it.
find_library(RNNC_MINIZIP NAMES libminizip.a minizip REQUIRED)
find_package(ZLIB REQUIRED)
target_link_libraries(rnnc_support
  PUBLIC fmt::fmt PRIVATE nlohmann_json::nlohmann_json Threads::Threads ${RNNC_MINIZIP} ZLIB::ZLIB)
