"""Part of seqrepro."""
