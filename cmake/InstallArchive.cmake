# Runs at install time, with the variables that Install.cmake sets.
include(${CMAKE_CURRENT_LIST_DIR}/SharedLibraries.cmake)

# Installs librnnc_NAME.a: one object, with all of the archives `own` and what they use of the archives in `foreign`.
# Only rnnc's symbols stay global, so a program may link another LLVM or minizip beside it. A file of the package names
# the shared libraries in `foreign` that are really used.
function(rnnc_install_archive name own foreign)
  get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
  cmake_path(ABSOLUTE_PATH library_folder BASE_DIRECTORY ${prefix} OUTPUT_VARIABLE folder)
  set(archive ${folder}/librnnc_${name}.a)
  set(links ${folder}/cmake/rnnc/${name}-links.cmake)
  set(object "$ENV{DESTDIR}${folder}/rnnc_${name}.o")
  message(STATUS "Installing: $ENV{DESTDIR}${archive}")

  set(static ${foreign})
  list(FILTER static INCLUDE REGEX "\\.a$")
  file(REMOVE "$ENV{DESTDIR}${archive}")
  if(name STREQUAL "jit")
    list(APPEND linker --wrap=malloc)
  endif()
  # A group that the final link dropped for the program's own copy would take local symbols with it.
  execute_process(COMMAND ${linker} -r --force-group-allocation -o ${object} --whole-archive ${own} --no-whole-archive
                          --start-group ${static} --end-group COMMAND_ERROR_IS_FATAL ANY)
  # Outside a group, GCC's unique symbols would clash with the program's, unless they are weak.
  execute_process(COMMAND ${objcopy} --wildcard --keep-global-symbol=*rnnc* --weaken ${object}
                  COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND ${archiver} rcs "$ENV{DESTDIR}${archive}" ${object} COMMAND_ERROR_IS_FATAL ANY)
  file(REMOVE ${object})

  # These have their versions in their names, so a user needs no development package, and cannot get another fmt.
  rnnc_shared_libraries(loaded ${command})
  list(TRANSFORM foreign REPLACE "^.*/([^/.]*)\\.so[^/]*$" "\\1" OUTPUT_VARIABLE stems)
  set(shared)
  foreach(library IN LISTS loaded)
    get_filename_component(stem ${library} NAME_WE)
    list(FIND stems ${stem} index)
    if(index GREATER -1 OR name STREQUAL "jit")
      list(APPEND shared ${library})
    endif()
  endforeach()
  file(WRITE "$ENV{DESTDIR}${links}"
       "set_property(TARGET rnnc::${name} APPEND PROPERTY INTERFACE_LINK_LIBRARIES \"${shared}\")\n")
  set(CMAKE_INSTALL_MANIFEST_FILES ${CMAKE_INSTALL_MANIFEST_FILES} ${archive} ${links} PARENT_SCOPE)
endfunction()
