"""The workloads in JAX, as one compiled function that updates its arrays in place.

JAX has no sparse gradients. So the loss is differentiated with respect to the rows that were looked up, and Adagrad
touches only those rows.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, nn

from models import HEADS, HIDDEN, INITIAL_ACCUMULATOR, LEARNING_RATE, Batch, Trainer, Workload

Arrays = dict[str, Array]
# For a workload whose lookups are not one for each feed: each lookup, as (table, feed).
LOOKUPS = {"fm": ((0, 0), (1, 0))}


def first_values(*shape: int) -> Array:
    return jnp.asarray(np.random.default_rng(shape).normal(0, 0.05, shape), jnp.float32)


def logistic_loss(logits: Array, labels: Array) -> Array:
    return jnp.mean(nn.softplus(logits) - labels * logits)


def flattened(x: Array) -> Array:
    return x.reshape(len(x), -1)


def unit_rows(x: Array) -> Array:
    return x / jnp.sqrt(jnp.square(x).sum(1, keepdims=True) + 1e-12)


class Model:
    """Each workload is the method of that name. It takes each lookup's rows, as [examples, ids, width]."""

    def __init__(self, layers: Arrays) -> None:
        self.layers = layers

    def weights(self, name: str, *shape: int) -> Array:
        if name not in self.layers:
            self.layers[name] = first_values(*shape)
        return self.layers[name]

    def dense(self, name: str, x: Array, units: int) -> Array:
        return x @ self.weights(name, x.shape[-1], units) + self.weights(name + "_bias", units)

    def normalized(self, name: str, x: Array) -> Array:
        gain = 1 + self.weights(name, x.shape[-1])
        return nn.standardize(x) * gain + self.weights(name + "_bias", x.shape[-1])

    def attention(self, name: str, x: Array, is_causal: bool) -> Array:
        examples, length, units = x.shape
        q, k, v = (
            self.dense(name + part, x, units).reshape(examples, length, HEADS, -1).swapaxes(1, 2) for part in "qkv"
        )
        allowed = np.tri(length, dtype=bool) if is_causal else None
        return (nn.softmax(q @ k.mT * (HEADS / units) ** 0.5, where=allowed) @ v).swapaxes(1, 2).reshape(x.shape)

    def click_loss(self, x: Array, hidden: tuple[int, ...], labels: Array) -> Array:
        for depth, units in enumerate(hidden):
            x = nn.relu(self.dense(f"top_{depth}", x, units))
        return logistic_loss(self.dense("logit", x, 1)[:, 0], labels)

    def linear(self, rows: list[Array], _: Array, labels: Array) -> Array:
        return logistic_loss(rows[0].sum((1, 2)), labels)

    def mf(self, rows: list[Array], _: Array, labels: Array) -> Array:
        return jnp.square((rows[0] * rows[1]).sum((1, 2)) - labels).mean()

    def bags(self, rows: list[Array], _: Array, labels: Array) -> Array:
        return self.click_loss(rows[0].mean(1), (), labels)

    def deep(self, rows: list[Array], numbers: Array, labels: Array) -> Array:
        return self.click_loss(jnp.hstack([flattened(rows[0]), numbers]), HIDDEN, labels)

    def fm(self, rows: list[Array], _: Array, labels: Array) -> Array:
        pairs = (jnp.square(rows[0].sum(1)) - jnp.square(rows[0]).sum(1)).sum(1) / 2
        return logistic_loss(rows[1].sum((1, 2)) + pairs, labels)

    def skipgram(self, rows: list[Array], *_: Array) -> Array:
        near, far = ((rows[0] * each).sum(2) for each in rows[1:])
        return jnp.mean(nn.softplus(-near[:, 0]) + nn.softplus(far).sum(1))

    def towers(self, rows: list[Array], *_: Array) -> Array:
        query = unit_rows(self.dense("second", nn.relu(self.dense("first", rows[0].mean(1), 128)), 64))
        items = unit_rows(rows[1][:, 0])
        return jnp.mean(nn.logsumexp(query @ items.T * 10, 1) - (query * items).sum(1) * 10)

    def din(self, rows: list[Array], _: Array, labels: Array) -> Array:
        item, history = rows
        pairs = jnp.concatenate([history, jnp.broadcast_to(item, history.shape), history - item, history * item], 2)
        shares = nn.softmax(self.dense("score", nn.relu(self.dense("attend", pairs, 36)), 1), 1)
        return self.click_loss(jnp.hstack([(shares * history).sum(1), item[:, 0]]), (128,), labels)

    def sasrec(self, rows: list[Array], *_: Array) -> Array:
        x = self.normalized("first_norm", rows[0] + self.attention("", rows[0], True))
        units = x.shape[2]
        x = self.normalized("second_norm", x + self.dense("second", nn.relu(self.dense("first", x, units)), units))
        return jnp.mean(nn.softplus(-(x * rows[1]).sum(2)) + nn.softplus((x * rows[2]).sum(2)))

    def dlrm(self, rows: list[Array], numbers: Array, labels: Array) -> Array:
        bottom = nn.relu(self.dense("bottom_2", nn.relu(self.dense("bottom_1", numbers, 128)), 32))
        fields = jnp.concatenate([bottom[:, None], rows[0]], 1)
        return self.click_loss(jnp.hstack([bottom, flattened(fields @ fields.mT)]), HIDDEN, labels)

    def autoint(self, rows: list[Array], _: Array, labels: Array) -> Array:
        x = rows[0]
        for layer in ("first", "second"):
            x = nn.relu(self.attention(layer, x, False) + self.dense(layer, x, x.shape[2]))
        return self.click_loss(flattened(x), (), labels)


def update_rows(table: Array, squares: Array, ids: Array, terms: Array) -> tuple[Array, Array]:
    """Each id's terms are summed at one of its positions. The other positions then add zeros."""
    chosen = jnp.empty(len(table), jnp.int32).at[ids].set(jnp.arange(len(ids), dtype=jnp.int32))
    gradient = jax.ops.segment_sum(terms, chosen[ids], len(ids))
    squares = squares.at[ids].add(jnp.square(gradient))
    return table.at[ids].add(-LEARNING_RATE * gradient * jax.lax.rsqrt(squares[ids])), squares


def trainer(workload: Workload, batches: list[Batch], threads: int, bfloat16: bool) -> Trainer:
    """JAX uses all the cores that the process may run on, whatever `threads` says."""
    if bfloat16:
        raise SystemExit("--bfloat16 is only for PyTorch")
    tables_of_feeds = [table for table, _ in workload.feeds] or range(len(workload.tables))
    lookups = LOOKUPS.get(workload.name, tuple((table, feed) for feed, table in enumerate(tables_of_feeds)))
    fed = [([jnp.asarray(i, jnp.int32) for i in ids], *map(jnp.asarray, rest)) for ids, *rest in batches]
    tables = {str(i): first_values(table.rows, table.width) for i, table in enumerate(workload.tables)}

    def looked_up(arrays: Arrays, ids: list[Array]) -> list[Array]:
        return [arrays[str(table)][ids[feed]] for table, feed in lookups]

    def loss_of(layers: Arrays, rows: list[Array], *rest: Array) -> Array:
        return getattr(Model(layers), workload.name)(rows, *rest)

    @partial(jax.jit, donate_argnums=(0, 1))
    def step(values: Arrays, squares: Arrays, ids: list[Array], *rest: Array) -> tuple[Arrays, Arrays, Array]:
        layers = {name: value for name, value in values.items() if not name.isdigit()}
        loss, (of_layers, of_rows) = jax.value_and_grad(loss_of, (0, 1))(layers, looked_up(values, ids), *rest)
        for name, gradient in of_layers.items():
            squares[name] += jnp.square(gradient)
            values[name] -= LEARNING_RATE * gradient * jax.lax.rsqrt(squares[name])
        for index, table in enumerate(workload.tables):
            own = [(ids[feed], terms) for (read, feed), terms in zip(lookups, of_rows, strict=True) if read == index]
            all_ids = jnp.concatenate([each.ravel() for each, _ in own])
            all_terms = jnp.concatenate([terms.reshape(-1, table.width) for _, terms in own])
            name = str(index)
            values[name], squares[name] = update_rows(values[name], squares[name], all_ids, all_terms)
        return values, squares, loss

    layers: Arrays = {}
    loss_of(layers, looked_up(tables, fed[0][0]), *fed[0][1:])
    state = [tables | layers, {name: jnp.full_like(x, INITIAL_ACCUMULATOR) for name, x in (tables | layers).items()}]

    def train(index: int) -> float:
        *state[:], loss = step(*state, *fed[index])
        return float(loss)

    return train
