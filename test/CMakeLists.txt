find_package(GTest REQUIRED)

file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(list IN LISTS lists)
  cmake_path(GET list PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

find_program(RNNC_LIT NAMES lit llvm-lit lit.py
             HINTS ${LLVM_TOOLS_BINARY_DIR} ${LLVM_BINARY_DIR}/build/utils/lit)
if(NOT RNNC_LIT OR NOT EXISTS ${LLVM_TOOLS_BINARY_DIR}/FileCheck)
  message(FATAL_ERROR "The tests need lit and FileCheck. Install llvm-22-tools, or set RNNC_BUILD_TESTS=OFF.")
endif()
find_program(RNNC_NVCC nvcc HINTS ${RNNC_CUDA_INCLUDE_DIR}/../bin)
configure_file(lit.site.cfg.py.in lit.site.cfg.py @ONLY)
add_test(NAME lit COMMAND ${RNNC_LIT} -sv ${CMAKE_CURRENT_BINARY_DIR})
