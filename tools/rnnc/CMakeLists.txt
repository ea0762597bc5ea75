file(GLOB sources CONFIGURE_DEPENDS *.cpp)
# The Python extension holds these too.
add_library(rnnc_command OBJECT ${sources})
target_link_libraries(rnnc_command PUBLIC rnnc::jit rnnc::runtime rnnc_onnx PRIVATE rnnc_cuda_headers)
rnnc_precompile(rnnc_command)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS RNNC_VERSION="${PROJECT_VERSION}")

add_executable(rnnc)
target_link_libraries(rnnc PRIVATE rnnc_command)
