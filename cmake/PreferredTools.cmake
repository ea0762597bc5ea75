# Picks clang, lld and ccache where they exist and the user named nothing else: they halve the build time.
if(NOT CMAKE_CXX_COMPILER AND NOT DEFINED ENV{CXX})
  find_program(RNNC_CLANG clang-22)
  find_program(RNNC_CLANGXX clang++-22)
  find_program(RNNC_LLD ld.lld-22)
  if(RNNC_CLANG AND RNNC_CLANGXX)
    set(CMAKE_C_COMPILER ${RNNC_CLANG})
    set(CMAKE_CXX_COMPILER ${RNNC_CLANGXX})
    if(RNNC_LLD)
      foreach(kind EXE SHARED MODULE)
        set(CMAKE_${kind}_LINKER_FLAGS_INIT "--ld-path=${RNNC_LLD}")
      endforeach()
    endif()
  endif()
endif()

find_program(RNNC_CCACHE ccache)
if(RNNC_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${CMAKE_SOURCE_DIR}
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${RNNC_CCACHE})
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# Assertions stay on: they guard the compiler, and the time of a run is spent in generated code.
set(CMAKE_CXX_FLAGS_RELEASE "-O2" CACHE STRING "Flags of a release build")
