# SPDX-License-Identifier: BSD-2-Clause
# Each builds a copy of the sources in a folder that vanishes with the test.
foreach(route debian rpm source)
	add_isolated_test(NAME packages.${route} TIMEOUT 900 ROOT LABELS packages
		COMMAND env -u LD_LIBRARY_PATH ${CMAKE_CURRENT_SOURCE_DIR}/${route} ${PROJECT_VERSION})
endforeach()

if(NOT ANYVERBS_SANITIZE)
	add_isolated_test(NAME packages.linking TIMEOUT 200 LABELS packages
		COMMAND env -u LD_LIBRARY_PATH ${CMAKE_CURRENT_SOURCE_DIR}/linking)
endif()
