# SPDX-License-Identifier: BSD-2-Clause
# Compiler flags and output folders that every part shares.
include(GNUInstallDirs)

if(NOT CMAKE_BUILD_TYPE)
	set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

# The build tree has the shape of an installed prefix, so everything runs from it unchanged.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wshadow -Wformat=2 -Wundef
	$<$<COMPILE_LANGUAGE:C>:-Wmissing-prototypes> $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes>)
if(ANYVERBS_WERROR)
	add_compile_options(-Werror)
endif()
if(ANYVERBS_SANITIZE)
	add_compile_options(-fsanitize=${ANYVERBS_SANITIZE} -fno-sanitize-recover=all
		-fno-omit-frame-pointer)
	add_link_options(-fsanitize=${ANYVERBS_SANITIZE})
endif()

# For "util/..." and "kernel-headers/...".
include_directories(${PROJECT_SOURCE_DIR})

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)

# Adds every folder below the current one that has a CMakeLists.txt.
function(add_each_subdirectory)
	file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
	foreach(list IN LISTS lists)
		get_filename_component(folder ${list} DIRECTORY)
		add_subdirectory(${folder})
	endforeach()
endfunction()
