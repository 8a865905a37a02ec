# SPDX-License-Identifier: BSD-2-Clause
anyverbs_add_provider(siw poll.c post.c provider.c setup.c)
