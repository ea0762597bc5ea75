# cmake --install: the programs, the headers, and a package for find_package(rnnc).
#
# The package has two archives. One holds rnnc_runtime and the static libraries that it links; the other holds the rest
# of what the command links, LLVM included. Both lists follow the targets, so a new library needs no rule here.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# Appends the files that `item` links, directly or not, to ${group}_own and ${group}_foreign. What is
# in `seen` is left out.
function(rnnc_collect_libraries group item)
  set(pending ${item})
  while(pending)
    list(POP_FRONT pending item)
    string(REGEX REPLACE "^(\\$<(LINK_ONLY|BUILD_INTERFACE):)+([^>]*)>+$" "\\3" item "${item}")
    if(item IN_LIST seen)
      continue()
    endif()
    list(APPEND seen ${item})
    if(TARGET ${item})
      get_target_property(aliased ${item} ALIASED_TARGET)
      get_target_property(type ${item} TYPE)
      get_target_property(imported ${item} IMPORTED)
      if(aliased)
        list(APPEND pending ${aliased})
        continue()
      elseif(type STREQUAL STATIC_LIBRARY AND NOT imported)
        list(APPEND ${group}_own $<TARGET_FILE:${item}>)
      elseif(type MATCHES "(STATIC|SHARED|UNKNOWN)_LIBRARY")
        list(APPEND ${group}_foreign $<TARGET_FILE:${item}>)
      endif()
      foreach(property LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
        get_property(more TARGET ${item} PROPERTY ${property})
        list(APPEND pending ${more})
      endforeach()
    elseif(IS_ABSOLUTE ${item})
      list(APPEND ${group}_foreign ${item})
    endif()
  endwhile()
  return(PROPAGATE seen ${group}_own ${group}_foreign)
endfunction()

set(seen)
rnnc_collect_libraries(runtime rnnc_runtime)
rnnc_collect_libraries(jit rnnc)

install(TARGETS rnnc)
install(TARGETS rnnc-opt OPTIONAL)
if(TARGET gpusim)
  install(TARGETS gpusim OPTIONAL)
  set(simulated gpusim_cuda gpusim_cublas12 gpusim_cublas13)
  # The launcher looks in ../lib/gpusim, whatever the system calls its folder of libraries.
  install(TARGETS ${simulated} LIBRARY DESTINATION ${CMAKE_INSTALL_BINDIR}/../lib/gpusim OPTIONAL)
endif()
install(DIRECTORY include/ TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/rnnc)
configure_package_config_file(cmake/rnncConfig.cmake.in package/rnncConfig.cmake INSTALL_DESTINATION ${package_folder}
                              PATH_VARS CMAKE_INSTALL_BINDIR CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
# A cross build for any processor can use rnnc_add_model.
write_basic_package_version_file(package/rnncConfigVersion.cmake COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
install(FILES ${PROJECT_BINARY_DIR}/package/rnncConfig.cmake ${PROJECT_BINARY_DIR}/package/rnncConfigVersion.cmake
              cmake/AddModel.cmake DESTINATION ${package_folder})

find_program(RNNC_LLVM_OBJCOPY llvm-objcopy HINTS ${LLVM_TOOLS_BINARY_DIR})
install(CODE "
  set(linker [[${CMAKE_LINKER}]])
  set(objcopy [[${RNNC_LLVM_OBJCOPY}]])
  set(archiver [[${CMAKE_AR}]])
  set(command [[$<TARGET_FILE:rnnc>]])
  set(library_folder [[${CMAKE_INSTALL_LIBDIR}]])
  include([[${CMAKE_CURRENT_LIST_DIR}/InstallArchive.cmake]])
  rnnc_install_archive(runtime [[${runtime_own}]] [[${runtime_foreign}]])
  rnnc_install_archive(jit [[${jit_own}]] [[${jit_foreign}]])")
