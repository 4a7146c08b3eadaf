from scripts.gpu_bundle import to_bundle


def test_the_bundle_has_what_a_machine_lacks_or_has_too_old():
    listing = "Package Version\n------- -------\ntorch 2.11.0+cu130\ntransformers 4.57.0\nscikit_learn==1.8.0\ntimm\n"
    names = {distribution.name for distribution in to_bundle(listing)}
    assert {"transformers", "scipy", "numba", "llvmlite", "cloudpickle", "ray"} <= names
    assert not names & {"torch", "scikit-learn", "timm", "ortools", "boto3"}
