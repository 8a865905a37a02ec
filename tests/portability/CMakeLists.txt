# SPDX-License-Identifier: BSD-2-Clause
# clang's build is that of packages.source.
foreach(check build layouts)
	add_test(NAME portability.aarch64-${check} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/aarch64 ${check})
	set_tests_properties(portability.aarch64-${check} PROPERTIES
		LABELS portability TIMEOUT 900 SKIP_RETURN_CODE 77)
endforeach()
