# SPDX-License-Identifier: BSD-2-Clause
set(here ${CMAKE_CURRENT_SOURCE_DIR})

# The form that a tool takes where json-c is missing.
set(tools ${PROJECT_SOURCE_DIR}/tools)
add_executable(ibv_devices_without_json ${tools}/ibv_devices.c ${tools}/common.c ${tools}/json_absent.c)
target_link_libraries(ibv_devices_without_json PRIVATE ibverbs)
set_target_properties(ibv_devices_without_json PROPERTIES
	RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_isolated_test(NAME tools.run TIMEOUT 60 LABELS quick sanitize tools COMMAND ${here}/run)
add_isolated_test(NAME tools.arguments TIMEOUT 60 LABELS quick sanitize tools
	COMMAND ${here}/arguments $<TARGET_FILE:ibv_devices_without_json>)
add_executable(tools_traffic traffic.c)
target_link_libraries(tools_traffic PRIVATE ibverbs ${CMAKE_DL_LIBS})
set_target_properties(tools_traffic PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_isolated_test(NAME tools.capture ROOT TIMEOUT 120 LABELS sanitize tsan tools
	COMMAND ${here}/capture $<TARGET_FILE:tools_traffic>)
add_isolated_test(NAME tools.expect-traffic ROOT TIMEOUT 120 LABELS sanitize tools
	COMMAND ${here}/expect-traffic $<TARGET_FILE:tools_traffic>)
add_isolated_test(NAME tools.stand-in TIMEOUT 60 LABELS quick tools
	COMMAND /usr/bin/python3 ${here}/stand_in.py)
add_isolated_test(NAME tools.copies TIMEOUT 120 LABELS tools COMMAND ${here}/copies)
add_vm_job(NAME rxe.tools TIMEOUT 200 LABELS tools COMMAND ${here}/like-stock rxe0)
add_vm_job(NAME siw.tools TIMEOUT 200 DEVICE siw LABELS tools COMMAND ${here}/like-stock siw0)
