"""What a loader returns, and how an epoch is shared between hosts."""

from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from voxelbeam.dataset import checks
from voxelbeam.errors import UsageError
from voxelbeam.threads import usable_cores


@dataclass(frozen=True)
class Host:
    """One host's part in each epoch: the draws from `first` up to `stop`, in batches for one replica."""

    index: int
    draws: int
    batch_size: int

    @property
    def first(self) -> int:
        return self.index * self.draws

    @property
    def stop(self) -> int:
        return self.first + self.draws


class Input:
    """Call it for a `tf.data.Dataset`, or pass it to `strategy.distribute_datasets_from_function`.

    The loaders make it; there is no need to make one yourself.

    Args:
        build: Makes one host's dataset.
        draws: The patches in an epoch, over all hosts.
        batch_size: The patches in a step, over all replicas.

    Attributes:
        steps: The number of global batches in an epoch, which is the same on every host.
    """

    def __init__(self, build: Callable[[Host], tf.data.Dataset], *, draws: int, batch_size: int) -> None:
        # The graph is plain ops. AutoGraph would only slow its tracing down.
        self._build = tf.autograph.experimental.do_not_convert(build)
        self._batch_size = checks.whole("batch_size", batch_size)
        self.steps = -(-draws // self._batch_size)

    def __call__(self, input_context: tf.distribute.InputContext | None = None) -> tf.data.Dataset:
        """Make the dataset. The first call on a mapped dataset reads each shard once, to check it.

        Args:
            input_context: Names this host among all. Without it, the dataset holds every host's batches.

        Returns:
            This host's part of each epoch, in batches for one replica.

        Raises:
            UsageError: The replicas cannot share `batch_size` equally.
            DataError: A mapped shard is damaged. The message names it.
        """
        options = tf.data.Options()
        # A strategy that is handed the whole dataset would share out its files, and so lose records.
        policy = tf.data.experimental.AutoShardPolicy
        options.experimental_distribute.auto_shard_policy = policy.OFF if input_context else policy.DATA
        # Every buffer has a stated size. The tuner would add to them, up to half of the machine's memory.
        options.autotune.enabled = False
        dataset = self._build(self._host(input_context or tf.distribute.InputContext()))
        return dataset.with_options(options)

    def _host(self, context: tf.distribute.InputContext) -> Host:
        index, hosts = context.input_pipeline_id, context.num_input_pipelines
        replicas = max(context.num_replicas_in_sync, hosts)
        if not 0 <= index < hosts or replicas % hosts:
            raise UsageError(
                f"input_context names host {index} of {hosts}, with {replicas} replicas in all. "
                "Count the hosts from 0, and give each as many replicas."
            )
        if self._batch_size % replicas:
            lower = max(self._batch_size // replicas, 1) * replicas
            demand = f"{replicas} replicas cannot share it equally. Take {lower} or {lower + replicas}."
            raise checks.refusal("batch_size", self._batch_size, demand)
        return Host(index, self.steps * self._batch_size // hosts, self._batch_size // replicas)


def threads(most: int) -> int:
    """How many calls to run at once. Each holds memory, so never more than the cores can serve."""
    return min(usable_cores(), most)
