"""The files in serving/, against the schemas of the programs that read them."""

import json
from importlib import resources
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, wrappers_pb2
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from tfwave.serving import limits
from tfwave.serving.limits import MAX_BATCH_SIZE

SERVING = Path(__file__).parents[2] / "serving"
MANIFESTS = sorted(path.name for path in (SERVING / "kubernetes").iterdir())

# tensorflow-serving-api ships neither BatchingParameters nor MonitoringConfig, so the fields that we use
# are declared here, with the names and types that they have in TensorFlow Serving 2.21.
WRAPPED_INT, WRAPPED_BOOL = ".google.protobuf.Int64Value", ".google.protobuf.BoolValue"
UNSHIPPED = {
    "BatchingParameters": {
        "max_batch_size": WRAPPED_INT,
        "batch_timeout_micros": WRAPPED_INT,
        "max_enqueued_batches": WRAPPED_INT,
        "num_batch_threads": WRAPPED_INT,
        "enable_large_batch_splitting": WRAPPED_BOOL,
        "max_execution_batch_size": WRAPPED_INT,
    },
    "PrometheusConfig": {"enable": "TYPE_BOOL", "path": "TYPE_STRING"},
    "MonitoringConfig": {"prometheus_config": ".PrometheusConfig"},
}


def create_unshipped_message(name):
    file = descriptor_pb2.FileDescriptorProto(
        name="unshipped.create_tensor_proto", dependency=[wrappers_pb2.DESCRIPTOR.name]
    )
    for message_name, fields in UNSHIPPED.items():
        message = file.message_type.add(name=message_name)
        for number, (field, kind) in enumerate(fields.items(), 1):
            message.field.add(name=field, number=number, **{"type_name" if kind[0] == "." else "type": kind})
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(wrappers_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))()


def read_yaml(name):
    return yaml.safe_load((SERVING / name).read_text())


def read_config(name, message):
    return text_format.Parse((SERVING / "config" / name).read_text(), message)


@pytest.fixture
def service():
    return read_yaml("compose.yaml")["services"]["tfwave"]


@pytest.fixture
def pod():
    return read_yaml("kubernetes/deployment.yaml")["spec"]["template"]


@pytest.mark.parametrize("name", ["compose.yaml", "compose.gpu.yaml"])
def test_compose_file_matches_schema(name):
    schema = json.loads(
        (resources.files("check_jsonschema") / "builtin_schemas/vendor/compose-spec.json").read_text()
    )
    document = read_yaml(name)
    jsonschema.validate(document, schema)
    document["services"]["tfwave"]["portz"] = []
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, schema)


@pytest.mark.parametrize("name", MANIFESTS)
def test_manifest_matches_schema(name):
    document = read_yaml(f"kubernetes/{name}")
    kubernetes_validate.validate(document, "1.33", strict=True)
    document["spec"]["misspelled"] = 1
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(document, "1.33", strict=True)


def test_ports_bind_loopback_only(service):
    assert service["ports"] == ["127.0.0.1:8500:8500", "127.0.0.1:8501:8501"]
    assert "ports" not in read_yaml("compose.gpu.yaml")["services"]["tfwave"]
    assert read_yaml("kubernetes/service.yaml")["spec"].get("type", "ClusterIP") == "ClusterIP"


def test_models_config_names_mounted_export(service):
    (model,) = read_config("models.config", ModelServerConfig()).model_config_list.config
    source, target, _ = service["volumes"][0].rsplit(":", 2)
    assert (model.name, model.base_path) == ("tfwave", target)
    assert list(
        (SERVING / source.removeprefix("${TFWAVE_EXPORT:-").removesuffix("}")).glob("*/saved_model.pb")
    )


def test_batching_config_accepts_client_batches_and_runs_single_images():
    batching = read_config("batching.config", create_unshipped_message("BatchingParameters"))
    assert batching.max_batch_size.value == MAX_BATCH_SIZE
    assert batching.enable_large_batch_splitting.value
    assert batching.max_execution_batch_size.value == 1


def test_prometheus_annotation_matches_monitoring_config(pod):
    prometheus = read_config(
        "monitoring.config", create_unshipped_message("MonitoringConfig")
    ).prometheus_config
    assert prometheus.enable
    assert pod["metadata"]["annotations"]["prometheus.io/path"] == prometheus.path


def test_deployments_use_every_config_file(service, pod):
    files = {f"/config/{path.name}" for path in (SERVING / "config").iterdir()}
    for flags in (service["command"], pod["spec"]["containers"][0]["args"]):
        assert {flag.partition("=")[2] for flag in flags if "_file=" in flag} == files


@pytest.fixture(params=["compose", "kubernetes"])
def flags(request, service, pod):
    arguments = service["command"] if request.param == "compose" else pod["spec"]["containers"][0]["args"]
    return dict(argument.removeprefix("--").split("=", 1) for argument in arguments)


def test_flags_keep_typed_output_fields(flags):
    """The REST API's JSON writer reads only the typed fields, which this server-wide flag leaves empty."""
    assert "enable_serialization_as_tensor_content" not in flags


def test_flags_raise_thread_limit_and_rest_timeout(flags):
    assert int(flags["grpc_max_threads"]) >= 64
    assert int(flags["rest_api_timeout_in_ms"]) == 1000 * limits.MAX_REST_SECONDS


def test_pod_probes_use_grpc_and_grace_period_covers_pre_stop(pod):
    (container,) = pod["spec"]["containers"]
    assert "--enable_grpc_healthcheck_service=true" in container["args"]
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert container[probe]["grpc"] == {"port": 8500}
    _, pre_stop_seconds = container["lifecycle"]["preStop"]["exec"]["command"]
    assert pod["spec"]["terminationGracePeriodSeconds"] > int(pre_stop_seconds)


def test_service_and_autoscaler_select_deployment(pod):
    assert read_yaml("kubernetes/service.yaml")["spec"]["selector"] == pod["metadata"]["labels"]
    target = read_yaml("kubernetes/autoscaler.yaml")["spec"]["scaleTargetRef"]
    assert target["name"] == read_yaml("kubernetes/deployment.yaml")["metadata"]["name"]
    (container,) = pod["spec"]["containers"]
    assert {"startupProbe", "readinessProbe", "livenessProbe"} <= container.keys()
    assert "cpu" in container["resources"]["requests"]  # The autoscaler's target is a fraction of this.
