# SPDX-License-Identifier: BSD-2-Clause
foreach(check lint names synopses references environment completion)
	add_test(NAME manuals.${check}
		COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/run ${check} ${PROJECT_BINARY_DIR})
	set_tests_properties(manuals.${check} PROPERTIES
		LABELS "manuals;quick" TIMEOUT 120 SKIP_RETURN_CODE 77)
endforeach()
