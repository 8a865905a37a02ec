/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The subcommands of anyverbs. Each has a file of its own and a row in main.c's table, is called
 * with its name as argv[0], and returns the exit status.
 */
#ifndef TOOLS_ANYVERBS_COMMANDS_H
#define TOOLS_ANYVERBS_COMMANDS_H

#define EXIT_USAGE 2

int run_main(int argc, char **argv);

#endif
