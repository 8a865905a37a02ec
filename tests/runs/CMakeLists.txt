# SPDX-License-Identifier: BSD-2-Clause
# The conformance suite's runner, with tests of what only soft0 does to messages that come together.
set(harness ${PROJECT_SOURCE_DIR}/tests/conformance/harness)
add_executable(soft_runs headers.c runs.c ${harness}/known.c ${harness}/main.c ${harness}/schedule.c)
target_link_libraries(soft_runs PRIVATE conformance_harness)
set_target_properties(soft_runs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(runs env ANYVERBS_SOFT=on $<TARGET_FILE:soft_runs> --device soft0)
add_isolated_test(NAME soft.runs TIMEOUT 300 LABELS soft quick sanitize COMMAND ${runs})
add_isolated_test(NAME soft.runs.extended TIMEOUT 300 LABELS soft COMMAND ${runs} --post wr --poll ex)
