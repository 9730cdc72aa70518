"""The workloads in TensorFlow's graph mode, which has a fused sparse Adagrad."""

import numpy as np
import tensorflow.compat.v1 as tf
from tensorflow import Tensor

from models import HEADS, HIDDEN, INITIAL_ACCUMULATOR, LEARNING_RATE, Batch, Trainer, Workload


def weights(*shape: int) -> tf.Variable:
    return tf.Variable(tf.random_normal(shape, 0, 0.05))


def dense(x: Tensor, units: int) -> Tensor:
    inputs = x.shape[-1]
    y = tf.nn.xw_plus_b(tf.reshape(x, [-1, inputs]), weights(inputs, units), weights(units))
    return tf.reshape(y, [*x.shape[:-1], units])


def rectified(x: Tensor, units: int) -> Tensor:
    return tf.nn.relu(dense(x, units))


def layer_norm(x: Tensor) -> Tensor:
    mean, variance = tf.nn.moments(x, [2], keep_dims=True)
    return (x - mean) * tf.rsqrt(variance + 1e-5) * tf.Variable(tf.ones(x.shape[2])) + weights(x.shape[2])


def attention(x: Tensor, is_causal: bool) -> Tensor:
    examples, length, units = x.shape
    by_head = [0, 2, 1, 3]
    q, k, v = (tf.transpose(tf.reshape(dense(x, units), [examples, length, HEADS, -1]), by_head) for _ in "qkv")
    scores = tf.matmul(q, k, transpose_b=True) * (HEADS / units) ** 0.5
    if is_causal:
        scores += np.where(np.tri(length), 0, -1e9).astype(np.float32)
    return tf.reshape(tf.transpose(tf.matmul(tf.nn.softmax(scores), v), by_head), x.shape)


def dot(a: Tensor, b: Tensor) -> Tensor:
    return tf.reduce_sum(a * b, -1)


def logistic_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits))


def click_loss(x: Tensor, hidden: tuple[int, ...], labels: Tensor) -> Tensor:
    for units in hidden:
        x = rectified(x, units)
    return logistic_loss(tf.squeeze(dense(x, 1), 1), labels)


def flattened(x: Tensor) -> Tensor:
    return tf.reshape(x, [x.shape[0], -1])


class Model:
    """Each workload is the method of that name."""

    def __init__(self, workload: Workload) -> None:
        self.tables = [weights(t.rows, t.width) if t.width > 1 else weights(t.rows) for t in workload.tables]

    def rows(self, ids: Tensor, table: int = 0) -> Tensor:
        return tf.gather(self.tables[table], ids)

    def linear(self, ids: list[Tensor], _: Tensor, labels: Tensor) -> Tensor:
        return logistic_loss(tf.reduce_sum(self.rows(ids[0]), 1), labels)

    def mf(self, ids: list[Tensor], _: Tensor, labels: Tensor) -> Tensor:
        return tf.reduce_mean(tf.squared_difference(dot(self.rows(ids[0]), self.rows(ids[1], 1)), labels))

    def bags(self, ids: list[Tensor], _: Tensor, labels: Tensor) -> Tensor:
        return click_loss(tf.reduce_mean(self.rows(ids[0]), 1), (), labels)

    def deep(self, ids: list[Tensor], numbers: Tensor, labels: Tensor) -> Tensor:
        return click_loss(tf.concat([flattened(self.rows(ids[0])), numbers], 1), HIDDEN, labels)

    def fm(self, ids: list[Tensor], _: Tensor, labels: Tensor) -> Tensor:
        factors = self.rows(ids[0])
        pairs = tf.reduce_sum(tf.square(tf.reduce_sum(factors, 1)) - tf.reduce_sum(tf.square(factors), 1), 1) / 2
        return logistic_loss(tf.reduce_sum(self.rows(ids[0], 1), 1) + pairs, labels)

    def skipgram(self, ids: list[Tensor], *_: Tensor) -> Tensor:
        word = self.rows(ids[0])
        near, far = dot(word, self.rows(ids[1], 1)), dot(tf.expand_dims(word, 1), self.rows(ids[2], 1))
        return tf.reduce_mean(tf.nn.softplus(-near) + tf.reduce_sum(tf.nn.softplus(far), 1))

    def towers(self, ids: list[Tensor], *_: Tensor) -> Tensor:
        query = dense(rectified(tf.reduce_mean(self.rows(ids[0]), 1), 128), 64)
        scores = tf.matmul(tf.nn.l2_normalize(query, 1), tf.nn.l2_normalize(self.rows(ids[1]), 1), transpose_b=True)
        own = tf.range(query.shape[0])
        return tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=own, logits=scores * 10))

    def din(self, ids: list[Tensor], _: Tensor, labels: Tensor) -> Tensor:
        item, history = self.rows(ids[0]), self.rows(ids[1])
        candidate = tf.broadcast_to(tf.expand_dims(item, 1), history.shape)
        pairs = tf.concat([history, candidate, history - candidate, history * candidate], 2)
        shares = tf.nn.softmax(tf.squeeze(dense(rectified(pairs, 36), 1), 2))
        return click_loss(tf.concat([tf.reduce_sum(tf.expand_dims(shares, 2) * history, 1), item], 1), (128,), labels)

    def sasrec(self, ids: list[Tensor], *_: Tensor) -> Tensor:
        x = self.rows(ids[0])
        units = x.shape[2]
        x = layer_norm(x + attention(x, True))
        x = layer_norm(x + dense(rectified(x, units), units))
        return tf.reduce_mean(tf.nn.softplus(-dot(x, self.rows(ids[1]))) + tf.nn.softplus(dot(x, self.rows(ids[2]))))

    def dlrm(self, ids: list[Tensor], numbers: Tensor, labels: Tensor) -> Tensor:
        bottom = rectified(rectified(numbers, 128), 32)
        fields = tf.concat([tf.expand_dims(bottom, 1), self.rows(ids[0])], 1)
        pairs = flattened(tf.matmul(fields, fields, transpose_b=True))
        return click_loss(tf.concat([bottom, pairs], 1), HIDDEN, labels)

    def autoint(self, ids: list[Tensor], _: Tensor, labels: Tensor) -> Tensor:
        x = self.rows(ids[0])
        for _layer in range(2):
            x = tf.nn.relu(attention(x, False) + dense(x, x.shape[2]))
        return click_loss(flattened(x), (), labels)


def trainer(workload: Workload, batches: list[Batch], threads: int, bfloat16: bool) -> Trainer:
    if bfloat16:
        raise SystemExit("--bfloat16 is only for PyTorch")
    with tf.Graph().as_default():
        fed = [[*map(np.squeeze, ids), numbers, labels] for ids, numbers, labels in batches]
        feeds = [tf.placeholder(array.dtype, array.shape) for array in fed[0]]
        loss = getattr(Model(workload), workload.name)(feeds[:-2], *feeds[-2:])
        used = [i for i, feed in enumerate(feeds) if feed.consumers()]
        fed = [[batch[i] for i in used] for batch in fed]
        update = tf.train.AdagradOptimizer(LEARNING_RATE, INITIAL_ACCUMULATOR).minimize(loss)
        config = tf.ConfigProto(inter_op_parallelism_threads=threads, intra_op_parallelism_threads=threads)
        session = tf.Session(config=config)
        session.run(tf.global_variables_initializer())
        call = session.make_callable([loss, update], [feeds[i] for i in used])
    return lambda index: float(call(*fed[index])[0])
