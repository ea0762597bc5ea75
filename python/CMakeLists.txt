find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG)
if(NOT nanobind_FOUND)
  message(FATAL_ERROR "${Python_EXECUTABLE} has no nanobind. Run tools/dev build, or set RNNC_BUILD_PYTHON=OFF.")
endif()

nanobind_add_module(rnnc_python NB_DOMAIN rnnc NB_SUPPRESS_WARNINGS NOMINSIZE
  native/arrays.cpp native/call_results.cpp native/gil.cpp native/graph_cell.cpp native/module.cpp native/noise.cpp
  native/onnx.cpp native/openmp.cpp native/raw_program.cpp native/repeated_call.cpp native/runner.cpp)
target_link_libraries(rnnc_python PRIVATE rnnc::jit rnnc_onnx ${CMAKE_DL_LIBS})
target_include_directories(rnnc_python SYSTEM PRIVATE ${Python_NumPy_INCLUDE_DIRS})
# Without NDEBUG, nanobind checks for the GIL at each change of a reference count, which a call of one step notices.
set_source_files_properties(native/arrays.cpp native/call_results.cpp native/graph_cell.cpp native/onnx.cpp
                            native/repeated_call.cpp native/runner.cpp PROPERTIES COMPILE_OPTIONS -DNDEBUG)
set_source_files_properties(native/noise.cpp
                            PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-trapping-math;-ffp-contract=off")
set_source_files_properties(native/module.cpp PROPERTIES COMPILE_DEFINITIONS RNNC_VERSION="${PROJECT_VERSION}")

# A wheel and the GPU kit start the command as rnnc_main, so that they hold LLVM only once.
target_link_libraries(rnnc_python PRIVATE rnnc_command)
target_link_options(rnnc_python PRIVATE LINKER:--defsym=rnnc_main=main)

# PyTorch and Triton bring their own LLVM into the process, so only entry points are exported.
set(exports ${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map)
target_link_options(rnnc_python PRIVATE LINKER:--version-script=${exports} LINKER:--gc-sections)
set_target_properties(rnnc_python PROPERTIES OUTPUT_NAME _core LINK_DEPENDS ${exports}
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/rnnc)
