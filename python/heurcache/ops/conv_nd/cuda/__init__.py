"""GPU algorithms of the convolutions of any rank."""
