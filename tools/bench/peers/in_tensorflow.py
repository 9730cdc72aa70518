"""The workloads in TensorFlow's graph mode, which has a fused sparse Adagrad."""

import numpy as np
import tensorflow.compat.v1 as tf

from models import HIDDEN, INITIAL_ACCUMULATOR, LEARNING_RATE, Batch, Trainer, Workload


def weights(*shape: int) -> tf.Variable:
    return tf.Variable(tf.random_normal(shape, 0, 0.05))


def perceptron(x: tf.Tensor, hidden: tuple[int, ...]) -> tf.Tensor:
    for units in hidden:
        x = tf.nn.relu(tf.nn.xw_plus_b(x, weights(x.shape[1], units), weights(units)))
    return tf.squeeze(tf.nn.xw_plus_b(x, weights(x.shape[1], 1), weights(1)), 1)


def loss_of(workload: Workload, feeds: list[tf.Tensor]) -> tf.Tensor:
    ids, labels = feeds[: len(workload.tables)], feeds[-1]
    tables = [weights(t.rows, t.width) if t.width > 1 else weights(t.rows) for t in workload.tables]
    rows = list(map(tf.gather, tables, ids))
    if workload.name == "mf":
        return tf.reduce_mean(tf.squared_difference(tf.reduce_sum(rows[0] * rows[1], 1), labels))
    if workload.name == "linear":
        logits = tf.reduce_sum(rows[0], 1)
    elif workload.name == "bags":
        logits = perceptron(tf.reduce_mean(rows[0], 1), ())
    else:
        logits = perceptron(tf.concat([tf.reshape(rows[0], [workload.examples, -1]), feeds[-2]], 1), HIDDEN)
    return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels=labels, logits=logits))


def trainer(workload: Workload, batches: list[Batch], threads: int) -> Trainer:
    with tf.Graph().as_default():
        fed = [[*map(np.squeeze, ids), *([x] if workload.name == "deep" else []), y] for ids, x, y in batches]
        feeds = [tf.placeholder(array.dtype, array.shape) for array in fed[0]]
        loss = loss_of(workload, feeds)
        update = tf.train.AdagradOptimizer(LEARNING_RATE, INITIAL_ACCUMULATOR).minimize(loss)
        config = tf.ConfigProto(inter_op_parallelism_threads=threads, intra_op_parallelism_threads=threads)
        session = tf.Session(config=config)
        session.run(tf.global_variables_initializer())
        call = session.make_callable([loss, update], feeds)
    return lambda index: float(call(*fed[index])[0])
