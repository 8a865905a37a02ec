# SPDX-License-Identifier: BSD-2-Clause
# libibverbs.a. This folder comes after the providers, which it takes in.
add_library(ibverbs_built_in OBJECT built_in.c)
target_include_directories(ibverbs_built_in PRIVATE ../include)

# Providers have names in common, so each is first closed but for its entry.
get_property(names GLOBAL PROPERTY ANYVERBS_PROVIDERS)
foreach(name IN LISTS names)
	set(targets provider_${name})
	foreach(part objects for_archive)
		if(TARGET ${name}_${part})
			list(APPEND targets ${name}_${part})
		endif()
	endforeach()
	list(TRANSFORM targets REPLACE ".+" "$<TARGET_OBJECTS:\\0>" OUTPUT_VARIABLE objects)
	# LLVM's objcopy chooses what stays global before it renames, and GNU's after.
	join_objects(${CMAKE_CURRENT_BINARY_DIR}/${name}.o TARGETS ${targets} OBJECTS ${objects} OBJCOPY
		--redefine-sym anyverbs_provider_entry=built_in_${name} -G built_in_${name}
		-G anyverbs_provider_entry)
	list(APPEND providers ${CMAKE_CURRENT_BINARY_DIR}/${name}.o)
	string(APPEND list "PROVIDER(${name})")
endforeach()
target_compile_definitions(ibverbs_built_in PRIVATE "PROVIDERS=${list}")

add_archive(ibverbs ${PROJECT_SOURCE_DIR}/libibverbs/libibverbs.map
	TARGETS ibverbs_objects ibverbs_built_in
	OBJECTS "$<FILTER:$<TARGET_OBJECTS:ibverbs_objects>,EXCLUDE,/(loader|system/search)[.]c[.]o$>"
		$<TARGET_OBJECTS:ibverbs_built_in> ${providers})
