"""Calls python-nomad as a script would, and notes what it would rely on."""

import base64
import json
from collections.abc import Callable
from typing import Any

import nomad  # type: ignore[import-untyped]
from differential.lab import Lab, until

from .commands import HERE


def pick(item: Any, paths: str) -> Any:
    """Of each item, if it is a list. The steps of a path are parted by dots."""
    if isinstance(item, list):
        return sorted((pick(it, paths) for it in item), key=json.dumps)
    found = []
    for path in paths.split():
        value = item
        for step in path.split("."):
            value = value[int(step) if step.isdigit() else step]
        found.append(value)
    return found


class Script:
    def __init__(self, cluster: dict[str, str]) -> None:
        address, token = cluster["NOMAD_ADDR"], cluster["NOMAD_TOKEN"]
        self.api = nomad.Nomad(address=address, token=token, timeout=60)
        self.found: dict[str, object] = {}

    def call(self, name: str, *arguments: Any, of: str = "", **named: Any) -> Any:
        """Note these paths of its answer, or else only that there is one, or its error."""
        function, key = self.api, name
        for step in name.split("."):
            function = getattr(function, step)
        while key in self.found:
            key += "'"
        try:
            answer = function(*arguments, **named)
        except nomad.api.exceptions.BaseNomadException as error:
            # Nomad has 500 for much that is the caller's fault.
            is_absent = isinstance(
                error, nomad.api.exceptions.URLNotFoundNomadException
            )
            self.found[key] = "not found" if is_absent else "refused"
            return None
        self.found[key] = answer if of == "." else pick(answer, of) if of else "done"
        return answer

    def parse(self, name: str, old: str = "", new: str = "") -> Any:
        text = (HERE / f"jobs/{name}.nomad").read_text().replace(old, new)
        return {"Job": self.call("jobs.parse", text, of="ID Name")}

    def await_deployment(self, job: str, version: int) -> Any:
        def latest() -> Any:
            found = self.api.job.get_deployment(job)
            is_done = found and found["Status"] == "successful"
            return is_done and found["JobVersion"] == version and found

        return until("a deployment", latest)

    def await_end(self, job: str) -> None:
        until("its end", lambda: self.api.job.get_job(job)["Status"] == "dead")


def service(s: Script) -> None:
    job = s.parse("web")
    s.found["its errors"] = s.call("validate.validate_job", job).json()["Error"]
    planned = "Diff.Type JobModifyIndex Annotations.DesiredTGUpdates.app.Place"
    s.call("job.plan_job", "web", job, diff=True, of=planned)
    evaluation = s.call("job.register_job", "web", job, of="Warnings")["EvalID"]
    deployment = s.await_deployment("web", 0)["ID"]
    s.call("evaluation.get_evaluation", evaluation, of="Status JobID TriggeredBy Type")
    s.call("evaluation.get_allocations", evaluation, of="Name ClientStatus")
    s.call("evaluations.get_evaluations", evaluation[:8], of="JobID Status")
    group = "TaskGroups.app.DesiredTotal TaskGroups.app.HealthyAllocs"
    s.call("deployment.get_deployment", deployment, of=f"StatusDescription {group}")
    s.call("deployment.get_deployment_allocations", deployment, of="Name JobVersion")
    s.call("deployments.get_deployments", deployment[:8], of="JobID Status")
    s.call("jobs.get_jobs", "we", of="ID Status Type JobSummary.Summary.app.Running")
    s.call("jobs.get_jobs", filter_='Meta.team == "shop"', meta=True, of="ID Meta")
    s.call("job.get_summary", "web", of="Summary")
    task = " ".join(
        f"TaskGroups.0.Tasks.0.{it}"
        for it in ["Driver", "Config", "Env", "LogConfig.MaxFiles", "RestartPolicy"]
    )
    of_group = "TaskGroups.0.Update TaskGroups.0.ReschedulePolicy TaskGroups.0.Migrate"
    whole = f"Version Stop Meta Region Periodic {of_group} {task}"
    s.call("job.get_job", "web", of=whole)
    s.call("job.get_job", "nothing")
    s.call("scaling.get_scaling_policies", job="web", of="Enabled Type Target")
    allocation(
        s, s.call("job.get_allocations", "web", of="Name DesiredStatus")[0]["ID"]
    )

    s.call("jobs.register_job", s.parse("web", '"one"', '"two"'))
    s.await_deployment("web", 1)
    s.call("job.revert_job", "web", 0, enforce_prior_version=5)
    s.call("job.revert_job", "web", 0, enforce_prior_version=1)
    s.await_deployment("web", 2)
    s.call("job.get_versions", "web", of="Versions.0.Version Versions.2.Version")
    s.call("job.get_deployments", "web", of="JobVersion Status")
    s.call("search.search", "we", "jobs", of="Matches.jobs Truncations.jobs")
    s.call("search.fuzzy_search", "serv", "all", of="Matches.tasks")
    s.call("job.deregister_job", "web")
    s.await_end("web")
    s.call("job.get_job", "web", of="Stop Status")
    s.call("job.deregister_job", "web", purge=True)
    s.call("job.get_job", "web")


def allocation(s: Script, own: str) -> None:
    task = "TaskStates.server.State TaskStates.server.Failed"
    size = "AllocatedResources.Tasks.server.Memory.MemoryMB"
    whole = f"JobID TaskGroup NodeName Job.Version {task} {size}"
    s.call("allocation.get_allocation", own, of=whole)
    s.call("allocations.get_allocations", own[:8], of="JobID ClientStatus")
    s.call("client.allocation.read_allocation_stats", own)
    s.call("client.stream_logs.stream", own, "server", "stdout", plain=True, of=".")
    frame = json.loads(s.call("client.stream_logs.stream", own, "server", "stderr"))
    s.found["its frame"] = [base64.b64decode(frame["Data"]).decode(), frame["File"]]
    s.call("client.ls.list_files", own, "alloc/data", of="Name IsDir Size")
    s.call("client.stat.stat_file", own, "alloc/data/note", of="Name Size")
    s.call("client.cat.read_file", own, "alloc/data/note", of=".")
    s.call("client.read_at.read_file_offset", own, 6, 3, "alloc/data/note", of=".")
    s.call("client.allocation.signal_allocation", own, "SIGUSR1", "server")
    s.call("client.allocation.restart_allocation", own)

    def has_restarted() -> bool:
        found = s.api.allocation.get_allocation(own)["TaskStates"]["server"]
        return bool(pick(found, "Restarts State") == [1, "running"])

    until("its restart", has_restarted)


def batch(s: Script) -> None:
    thread, ending, batches = s.api.event.stream.get_stream(index=1, topic="Job:once")
    thread.daemon = True
    thread.start()
    s.call("job.register_job", "once", s.parse("once", "default = 0", "default = 5"))
    first = batches.get(timeout=60)["Events"][0]
    s.found["its event"] = pick(first, "Topic Type Key Namespace Payload.Job.Type")
    ending.set()
    s.await_end("once")
    listed = s.call("job.get_allocations", "once", of="ClientStatus")
    events = listed[0]["TaskStates"]["work"]["Events"]
    s.found["its exit"] = [
        it["ExitCode"] for it in events if it["Type"] == "Terminated"
    ]

    s.call("job.register_job", "hook", s.parse("hook"), of="EvalID")
    s.call("job.dispatch_job", "hook", meta={"size": "9"})
    payload = base64.b64encode(b"cargo").decode()
    run = s.call("job.dispatch_job", "hook", payload=payload, meta={"size": "9"})
    s.await_end(run["DispatchedJobID"])
    s.call("job.get_job", run["DispatchedJobID"], of="ParentID Meta Payload")
    s.call("job.get_summary", run["DispatchedJobID"], of="Summary.work.Complete")
    s.call("job.register_job", "cron", s.parse("cron"))
    s.call("job.periodic_job", "cron")
    s.call("job.register_job", "bad", s.parse("bad"))
    s.call("jobs.parse", 'job "x" { colour = "red" }')
    for name in ["once", "hook", "cron"]:
        s.api.job.deregister_job(name, purge=True)


def stores(s: Script) -> None:
    s.call("namespace.create_namespace", {"Name": "lab", "Description": "The lab"})
    s.call("namespace.update_namespace", "lab", {"Name": "lab", "Meta": {"a": "b"}})
    s.call("namespace.get_namespace", "lab", of="Name Description Meta")
    s.call("namespaces.get_namespaces", of="Name")
    items = {"Items": {"user": "ann"}}
    s.call(
        "variable.create_variable", "app/db", items, "lab", of="Path Namespace Items"
    )
    s.call("variable.create_variable", "app/db", {"Items": {"user": "x"}}, "lab", cas=1)
    s.call("variable.get_variable", "app/db", "lab", of="Items")
    s.call("variable.get_variable", "app/db")
    s.call("variables.get_variables", "app", "lab", of="Path Namespace")
    s.call("variable.delete_variable", "app/db", "lab")
    s.call("namespace.delete_namespace", "lab")
    s.call("namespace.get_namespace", "lab")


def nodes(s: Script) -> None:
    listed = s.call("nodes.get_nodes", of="Name Status Datacenter NodePool Drain")
    own, fields = listed[0]["ID"], "SchedulingEligibility DrainStrategy"
    s.call("node.get_node", own, of=f"Meta.rack NodeResources.Cpu.CpuShares {fields}")
    s.call("node.get_allocations", own)
    s.call("node.eligible_node", own, ineligible=True)
    s.call("node.get_node", own, of=fields)
    s.call("node.drain_node_with_spec", own, {"Deadline": 10**9})
    s.call("node.drain_node_with_spec", own, None, mark_eligible=True)
    s.call("node.get_node", own, of=fields)
    s.call("node.drain_node", own, enable=True)
    s.call("client.stats.read_stats", own)
    s.call("agent.get_members", of="ServerRegion Members.0.Name Members.0.Status")
    s.call("agent.get_agent", of="config.Region config.Datacenter member.Name")
    s.call("status.leader.get_leader")
    s.call("status.peers.get_peers")
    s.call("regions.get_regions", of=".")


def facts(_: Lab, cluster: dict[str, str], is_quick: bool) -> dict[str, object]:
    parts: list[Callable[[Script], None]] = [batch, stores, nodes]
    found: dict[str, object] = {}
    for part in parts if is_quick else [*parts, service]:
        script = Script(cluster)
        part(script)
        found |= {f"{part.__name__}: {key}": it for key, it in script.found.items()}
    return found
