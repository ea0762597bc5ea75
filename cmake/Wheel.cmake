# What a wheel adds to the Python extension: the shared libraries that it needs.

# dlopen looks in these too, so the command finds the NVRTC and cuBLAS of NVIDIA's wheels beside it, for CUDA 13 and 12.
set(folders libs ../nvidia/cu13/lib ../nvidia/cuda_nvrtc/lib ../nvidia/cublas/lib)
list(TRANSFORM folders PREPEND $ORIGIN/)
set_target_properties(rnnc_python PROPERTIES INSTALL_RPATH "${folders}")
# Without this the folders would come before LD_LIBRARY_PATH.
target_link_options(rnnc_python PRIVATE LINKER:--enable-new-dtags)
install(TARGETS rnnc_python LIBRARY DESTINATION rnnc)

find_program(patchelf patchelf NO_CACHE REQUIRED)
install(CODE "
  include([[${CMAKE_CURRENT_LIST_DIR}/SharedLibraries.cmake]])
  set(patchelf [[${patchelf}]])
  set(built [[$<TARGET_FILE:rnnc_python>]])")
# Each copy gets a name of its own. Under the system's name it would also serve, perhaps too old, whatever the process
# loads later.
install(CODE [[
  set(package "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/rnnc")
  cmake_path(GET built FILENAME extension)
  rnnc_shared_libraries(libraries ${built})
  file(MAKE_DIRECTORY ${package}/libs)
  set(renames)
  set(copies)
  foreach(library IN LISTS libraries)
    cmake_path(GET library FILENAME name)
    string(REGEX REPLACE "^lib" "librnnc-" own ${name})
    file(COPY_FILE ${library} ${package}/libs/${own})
    execute_process(COMMAND ${patchelf} --set-soname ${own} ${package}/libs/${own} COMMAND_ERROR_IS_FATAL ANY)
    execute_process(COMMAND ${patchelf} --set-rpath $ORIGIN ${package}/libs/${own} COMMAND_ERROR_IS_FATAL ANY)
    list(APPEND renames --replace-needed ${name} ${own})
    list(APPEND copies ${package}/libs/${own})
  endforeach()
  if(copies)
    execute_process(COMMAND ${patchelf} ${renames} ${package}/${extension} ${copies} COMMAND_ERROR_IS_FATAL ANY)
  endif()]])
