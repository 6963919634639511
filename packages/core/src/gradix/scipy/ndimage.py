"""Operations on images of any dimension."""

from gradix.scipy._sampling import map_coordinates as map_coordinates
