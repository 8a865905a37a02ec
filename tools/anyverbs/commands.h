/* SPDX-License-Identifier: BSD-2-Clause */
/*
 * The subcommands of anyverbs. Each has a file of its own and a row in main.c's table, is called
 * with its name as argv[0], and returns the exit status.
 */
#ifndef TOOLS_ANYVERBS_COMMANDS_H
#define TOOLS_ANYVERBS_COMMANDS_H

#define EXIT_USAGE 2

int run_main(int argc, char **argv);
int on_main(int argc, char **argv);
int lend_main(int argc, char **argv);
int doctor_main(int argc, char **argv);
int top_main(int argc, char **argv);
int fault_main(int argc, char **argv);
int sweep_main(int argc, char **argv);

struct setting;

void fault_parse_or_exit(const char *text, struct setting *setting, int status);
/* Adds @faults to those of programs that we start, or says why not and exits with @status. */
void fault_pass_on(const char *faults, int status);

#endif
