from snugfit.verifier.prover import Prover


class ElementProver(Prover):
    pass
