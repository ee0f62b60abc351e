"""Runs the tests that need Ray, in a network namespace that has only loopback."""

import subprocess
import sys

import pytest
from support.ray_cluster import isolated, obstacle

# Tests of local sessions that must pass unchanged on a cluster.
CONTRACT = {
    "kernel/test_cases.py": ["case"],
    "kernel/test_long_cells.py": [
        "an_interrupt_never_misses_its_cell_or_hits_the_next",
        "cancelling_a_call_interrupts_its_cell_but_cancelling_a_poll_does_not",
        "progress_notifications_carry_the_last_line",
    ],
    "sessions/test_actions.py": [
        "parallel_first_calls_share_the_default_session_in_order",
        "without_fork_sessions_still_run_save_and_resume",
    ],
    "sessions/test_checkpoints.py": ["undo_restore_and_fork_bring_back_all_of_memory"],
    "sessions/test_limits.py": ["sessions_are_limited_and_expire_only_when_idle"],
    "config/test_served.py": [
        "cells_past_the_limit_queue_and_then_are_refused",
        "secrets_come_from_every_source_of_variables",
        "a_running_session_takes_up_a_grant_and_keeps_its_variables",
    ],
    "compat/test_code_executor_mcp.py": [
        "a_crash_costs_neither_variables_nor_helpers_nor_stderr",
        "a_failure_keeps_the_output_and_has_its_traceback_under_stderr",
        "a_busy_loop_times_out_while_the_server_goes_on_answering",
        "output_is_cut_at_25000_characters_and_a_traceback_is_not",
        "calls_are_summed_up_and_upstream_errors_count_as_errors",
        "a_call_may_use_only_the_tools_that_it_lists",
    ],
    "upstream/test_permissions.py": [
        "a_call_shares_its_correlation_id_with_the_request_that_led_to_it"
    ],
}
# Other Pythons and protocol versions differ in nothing that placement touches.
VARIANTS = "not 3.9 and not 3.14 and not legacy"


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_sessions_keep_their_contract_on_a_cluster_of_real_nodes(pytestconfig, tmp_path):
    if reason := obstacle():
        pytest.skip(reason)
    chosen = [f"tests/{file}::test_{name}" for file, names in CONTRACT.items() for name in names]
    options = ["-p", "support.ray_plugin", "-p", "no:cacheprovider", "-k", VARIANTS]
    command = [sys.executable, "-m", "pytest", *options, *chosen, "tests/cluster/isolated"]
    assert subprocess.run(isolated(*command), cwd=pytestconfig.rootpath).returncode == 0


def run_library(project, prelude, settings):
    code = f"""
import asyncio, sys, recoil
{prelude}
async def main():
    async with recoil.open_runtime(python=sys.executable, {settings}) as runtime:
        print((await runtime.session().run("6 * 7")).text, "ray" in sys.modules)
asyncio.run(main())
"""
    return subprocess.run([sys.executable, "-c", code], cwd=project, capture_output=True, text=True)


def test_without_the_setting_nothing_imports_ray(project):
    assert run_library(project, "import recoil.server.serving", "").stdout == "42 False\n"


def test_without_ray_the_setting_names_the_extra(project):
    refused = run_library(project, "sys.modules['ray'] = None", "ray='local'")
    assert ".[ray]" in refused.stderr
