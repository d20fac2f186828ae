"""spaCy's documents are restored together with what processing them added to the vocabulary."""

import pytest

pytest.importorskip("spacy")


def test_documents_of_a_neural_pipeline_are_restored(shell):
    shell.run_all("""
        import numpy as np, random, spacy, thinc.api, time
        np.random.seed(0), random.seed(0)
        thinc.api.Model.global_id = 0  # The shell's restart does not reset the counter.
        nlp = spacy.blank("xx")
        nlp.add_pipe("parser").add_label("nsubj")
        nlp.initialize()
        %%task parse
        docs = list(nlp.pipe(["Apples are cheap.", "Pears aren't."]))
        nlp.vocab["cheap"].is_stop = True
        """)
    expression = (
        "[doc.to_json() for doc in docs], docs[0].vocab is nlp.vocab, docs[0][2].is_stop, len(nlp.vocab),"
        "list(nlp.vocab.strings), [token.left_edge.i for token in docs[0]]"
    )
    expected = shell.evaluate_repr(expression)
    shell.restart()
    shell.run_all()
    assert (shell.get_states(), shell.evaluate_repr(expression)) == ({"parse": "cached"}, expected)


def test_pipeline_is_restored_with_its_lexemes_and_vectors(shell):
    shell.run_all("""
        import numpy as np, spacy
        %%task build
        nlp = spacy.blank("xx")
        nlp.add_pipe("sentencizer")
        nlp.vocab["cheap"].is_stop = True
        nlp.vocab.set_vector("cheap", np.ones(2, "float32"))
        """)
    shell.restart()
    shell.run_all()
    assert shell.get_states() == {"build": "cached"}
    expression = "[(token.is_stop, token.vector.tolist()) for token in nlp('cheap pears')]"
    assert shell.evaluate_literal(expression) == [(True, [1, 1]), (False, [0, 0])]


def test_mutation_of_native_tables_is_neither_replayed_nor_rolled_back(shell):
    shell.run_all("""
        import spacy, spacy.matcher
        nlp = spacy.blank("xx")
        doc = nlp("buy or sell")
        %%task create
        matcher = spacy.matcher.Matcher(nlp.vocab, validate=False)
        %%task add
        matcher.add("or", [[{"ORTH": "buy"}]])
        """)
    expression = "[start for _, start, _ in matcher(doc)]"
    shell.restart()
    shell.run_all()
    assert shell.evaluate_literal(expression) == [0]
    shell.edit_cell('"buy"}', '"sell"}')
    shell.run_cell("add")
    assert shell.evaluate_literal(expression) == [2]
