# Prints each product loop of an assembly file, under the name of its function.
# That is a block that branches to itself and has FMAs or dot products, but not the clamp or the division of an activation.
/^[A-Za-z_][A-Za-z0-9_]*:/ { function_name = substr($1, 1, length($1) - 1) }
/^\.LBB[0-9_]+:/ { label = substr($1, 1, length($1) - 1); body = ""; multiplies = 0; activates = 0; next }
{ body = body $0 "\n" }
$1 ~ /^(vfn?madd|fmla|fmadd|vpmaddubsw|vpdpbusd|vdpbf16ps|tdpb|sdot|bfdot|smmla|bfmmla)/ { multiplies = 1 }
$1 ~ /^(v|f)(div|min|max)/ { activates = 1 }
$NF == label && multiplies && !activates { printf "loop in %s\n%s", function_name, body; multiplies = 0 }
