file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(rnnc ${sources})
target_link_libraries(rnnc PRIVATE rnnc::jit rnnc::runtime rnnc_onnx nlohmann_json::nlohmann_json)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS RNNC_VERSION="${PROJECT_VERSION}")
