# Only the fuzz preset can build these. The others list them, for the linters.
add_custom_target(fuzzers)

# fuzz_NAME, from NAME.cc.
function(lacuna_fuzzer name)
  add_executable(fuzz_${name} ${name}.cc)
  lacuna_use_private_headers(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE lacuna::lacuna -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endfunction()

lacuna_fuzzer(checkpoint)
lacuna_fuzzer(graph)
lacuna_fuzzer(messages)
lacuna_fuzzer(packets)
lacuna_fuzzer(text)
