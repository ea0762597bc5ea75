# Finds MLIR and defines rnnc_add_compiler_library, for the parts of rnnc that use it.
find_package(MLIR CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
if(NOT MLIR_FOUND OR NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "MLIR 22 was not found. Run tools/dev build, or set MLIR_DIR to its lib/cmake/mlir folder.")
endif()

# Debian's static MLIR libraries ask for the shared LLVM. Mixed with the static one it aborts at start.
foreach(target IN LISTS MLIR_EXPORTED_TARGETS)
  get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
  if(libraries)
    list(REMOVE_ITEM libraries LLVM)
    set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
  endif()
endforeach()
# --emit asm and --emit object generate for any of these on any machine.
set(llvm_components linker orcjit native passes)
foreach(architecture X86 AArch64 ARM WebAssembly)
  if(architecture IN_LIST LLVM_TARGETS_TO_BUILD)
    list(APPEND llvm_components ${architecture}CodeGen ${architecture}Desc ${architecture}Info)
  endif()
endforeach()
if(X86 IN_LIST LLVM_TARGETS_TO_BUILD)
  list(APPEND llvm_components X86AsmParser) # For CPUID, which is inline assembly.
endif()
llvm_map_components_to_libnames(RNNC_LLVM_LIBS ${llvm_components})

add_library(rnnc_mlir INTERFACE)
target_include_directories(rnnc_mlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS} ${LLVM_INCLUDE_DIRS}
                           ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(rnnc_mlir INTERFACE fmt::fmt MLIRIR MLIRPass MLIRTransforms MLIRArithDialect MLIRMathDialect
                      MLIRFuncDialect MLIRSCFDialect MLIRMemRefDialect MLIRVectorDialect ${RNNC_LLVM_LIBS})
# Optimising the compiler's own code harder doubles the build time and gains nothing: LLVM takes the time.
target_compile_options(rnnc_mlir INTERFACE -O1 -fvisibility=hidden -fvisibility-inlines-hidden
                       $<$<CXX_COMPILER_ID:Clang>:-Xclang -fno-pch-timestamp>)

file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/pch.cpp CONTENT "")
add_library(rnnc_pch OBJECT ${PROJECT_BINARY_DIR}/pch.cpp)
target_link_libraries(rnnc_pch PRIVATE rnnc_mlir)
target_precompile_headers(rnnc_pch PRIVATE ${PROJECT_SOURCE_DIR}/ir/mlir.h <filesystem> <span> <variant>
                          <llvm/IR/IRBuilder.h> <llvm/IR/Module.h> <llvm/Target/TargetMachine.h>)

# rnnc_add_compiler_library(NAME SOURCES file... LINK library...)
function(rnnc_add_compiler_library name)
  cmake_parse_arguments(ARG "" "" "SOURCES;LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_SOURCES})
  target_link_libraries(${name} PUBLIC rnnc_mlir ${ARG_LINK})
  rnnc_own_headers(${name})
  target_precompile_headers(${name} REUSE_FROM rnnc_pch)
endfunction()

# rnnc_tablegen(SOURCE OUTPUT FLAG...) runs mlir-tblgen.
function(rnnc_tablegen source output)
  cmake_path(GET output PARENT_PATH folder)
  file(MAKE_DIRECTORY ${folder})
  list(TRANSFORM MLIR_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE includes)
  add_custom_command(OUTPUT ${output} DEPFILE ${output}.d DEPENDS ${source}
                     COMMAND mlir-tblgen ${ARGN} ${includes} -I${PROJECT_SOURCE_DIR} ${source}
                             --write-if-changed -o ${output} -d ${output}.d)
endfunction()

# Generates generated/ir/DIALECT/PART.{h,cpp}.inc from ir/DIALECT/ops.td, as the target rnnc_DIALECT_generated.
function(rnnc_generate_dialect dialect)
  set(dialect_flags -gen-dialect-KIND -dialect=${dialect})
  set(enums_flags -gen-enum-KIND)
  set(types_flags -gen-typedef-KIND -typedefs-dialect=${dialect})
  set(attrs_flags -gen-attrdef-KIND -attrdefs-dialect=${dialect})
  set(ops_flags -gen-op-KIND)
  set(suffixes h cpp)
  set(kinds decls defs)
  foreach(part IN LISTS ARGN)
    set(source ${PROJECT_SOURCE_DIR}/ir/${dialect}/ops.td)
    if(part STREQUAL enums)
      set(source ${PROJECT_SOURCE_DIR}/ir/${dialect}/types.td)
    endif()
    foreach(suffix kind IN ZIP_LISTS suffixes kinds)
      set(output ${PROJECT_BINARY_DIR}/generated/ir/${dialect}/${part}.${suffix}.inc)
      string(REPLACE KIND ${kind} flags "${${part}_flags}")
      rnnc_tablegen(${source} ${output} ${flags})
      list(APPEND outputs ${output})
    endforeach()
  endforeach()
  add_custom_target(rnnc_${dialect}_generated DEPENDS ${outputs})
endfunction()
