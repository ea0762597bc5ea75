# rnnc-races is the tests that use threads, with the runtime under ThreadSanitizer. The target `races` runs it.
# The compiler and the code that it generates are not instrumented.
foreach(library rnnc_support rnnc_runtime rnnc_drivers)
  get_target_property(files ${library} SOURCES)
  get_target_property(folder ${library} SOURCE_DIR)
  list(TRANSFORM files PREPEND ${folder}/)
  list(APPEND sources ${files})
endforeach()
# The plain library supplies those that share nothing between threads.
list(FILTER sources EXCLUDE REGEX "/(library|np.|plan_file|safetensors|stored_types|text)\\.cpp$")

set(tests codegen/scheduler_test codegen/support unit/api_test unit/cache_test unit/chain_model unit/graph_test
          unit/model_support unit/session_test unit/sharing_test unit/support unit/tasks_test unit/threads_test
          unit/time_slices_test unit/toy_model)
list(TRANSFORM tests REPLACE ".+" "../\\0.cpp")

add_executable(rnnc-races EXCLUDE_FROM_ALL ${sources} ${tests})
# The linter would otherwise check each of these files twice.
set_target_properties(rnnc-races PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
target_compile_options(rnnc-races PRIVATE -O0 -g1 -fsanitize=thread)
target_compile_definitions(rnnc-races PRIVATE RNNC_INPUTS="${PROJECT_SOURCE_DIR}/test/codegen/Inputs")
# The tests have an operator new of their own.
target_link_options(rnnc-races PRIVATE -fsanitize=thread -fno-sanitize-link-c++-runtime)
target_link_libraries(rnnc-races PRIVATE rnnc_random rnnc_cuda_headers nlohmann_json::nlohmann_json GTest::gmock)

# ThreadSanitizer cannot start a thread in a forked child.
add_custom_target(races USES_TERMINAL COMMAND gpusim --arch sm_90 $<TARGET_FILE:rnnc-races>
                  "--gtest_filter=*Thread*:*Cache*:*Cpu*:*cpu*:Scheduler*:*Shar*-*Fork*")
add_dependencies(races rnnc-races)
