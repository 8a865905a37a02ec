# SPDX-License-Identifier: BSD-2-Clause
add_test(NAME lint.includes COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/includes)
set_tests_properties(lint.includes PROPERTIES LABELS "lint;quick" TIMEOUT 60 SKIP_RETURN_CODE 77)
