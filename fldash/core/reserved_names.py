"""The names that no plug-in may take. Never add one: a user's plug-in may already have it."""

from typing import Any

_FIRST_RELEASE = """
    adaptive additive_noise alie arc backdoor beta_reputation blend_in bound_noise breast_cancer bucketing bulwark
    bulyan caf centered_clipping cifar10 cnn constrain_and_scale covtype dba deepsight digits dirichlet dnc dropout
    encrypted_mean fake_client fang_krum fang_trimmed fashion_mini fashion_mnist fedavg fedmdd flame fldetector
    fltrust foolsgold gaussian geometric_median huber iid ijcnn1 ipm krum label_flip lasa local_sgd logistic
    loss_buffer majority_cluster mda meamed mean median median_clip median_of_means mimic min_max min_sum minibatch
    mlp mnist model_replacement mud_hog multi_krum neurotoxin nnm non_finite norm_clip one_voice quantity
    random_update replicated resnet18 robust_lr rsa saga same_way sgd shards shared_excess sign_flip sign_flip_mean
    sign_pull sign_sgd sign_vote signguard site spectral_filter stack static_clip straggler sybil targeted_sample
    trimmed_mean type_filter unreliable validation_reject winsorized_mean zero_gradient
"""
OF_ANY_KIND = frozenset(_FIRST_RELEASE.split())
OF_TRIGGERS = frozenset(("square", "bars"))
"""The first release had these as values of a setting, so only another trigger would change what they mean."""


def is_reserved(method: type[Any]) -> bool:
    return method.name in OF_ANY_KIND or (method.kind == "trigger" and method.name in OF_TRIGGERS)
