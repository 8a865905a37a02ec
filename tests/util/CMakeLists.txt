# SPDX-License-Identifier: BSD-2-Clause
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

add_executable(util_helpers helpers.c)
target_link_libraries(util_helpers PRIVATE ibverbs PkgConfig::CMOCKA Threads::Threads)
set_target_properties(util_helpers PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_test(NAME util.helpers COMMAND util_helpers)
set_tests_properties(util.helpers PROPERTIES LABELS "quick;sanitize;tsan;util" TIMEOUT 120)

add_executable(util_net net.c)
target_link_libraries(util_net PRIVATE PkgConfig::CMOCKA Threads::Threads)
set_target_properties(util_net PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_isolated_test(NAME util.net TIMEOUT 60 LABELS quick sanitize util COMMAND $<TARGET_FILE:util_net>)
