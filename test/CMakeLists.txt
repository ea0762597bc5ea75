if(NOT RNNC_BUILD_TESTS)
  return()
endif()

# The top level adds gpusim, which other tests link to and run under.
file(GLOB lists CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */CMakeLists.txt)
list(TRANSFORM lists REPLACE "/CMakeLists.txt$" "" OUTPUT_VARIABLE folders)
list(REMOVE_ITEM folders gpusim)
foreach(folder IN LISTS folders)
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
