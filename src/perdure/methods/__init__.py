"""One file a method. `registry` names them."""
