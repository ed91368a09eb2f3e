"""Operations on a workspace that are not pipeline stages."""
