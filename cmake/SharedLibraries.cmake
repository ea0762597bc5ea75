# Runs at install time. Sets `result` to the shared libraries that `binary` loads, except those of C and C++ themselves.
function(rnnc_shared_libraries result binary)
  file(GET_RUNTIME_DEPENDENCIES MODULES ${binary} RESOLVED_DEPENDENCIES_VAR found
       PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|pthread|rt|util|gcc_s|stdc\\+\\+)\\.so")
  set(${result} ${found} PARENT_SCOPE)
endfunction()
