def cut_to_fit(search, plain):
    return plain
